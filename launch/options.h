#pragma once

#include <CLI/CLI.hpp>
#include <map>

#include "launch/commands/commands.h"

// The commands and flags that `congru` takes, with their help.

namespace congru {

// Whatever any command takes.
struct Options {
  Arguments files;
  std::string run;
  std::string file;
  std::string out;
  std::string trace;
  bool json = false;
  bool dot = false;
  bool lines = false;
  bool exclude_seen = false;
  bool last = false;
  Index neighbours = 10;
  std::vector<Index> cutoffs;
  Arguments assignments;
  std::map<std::string, std::string> shorthands;  // By key.
  std::map<std::string, std::string> predicting;  // By flag.
  bool verify = false;
  std::string dtype = "fp32";
  ServeOptions serve;
  JoinOptions join;
  Deployment deployment;
  Index in_deployment = 0;  // Its number, in a pod.
  BenchOptions bench;
  Arguments program;  // With its arguments.
};

// The flag that is short for a job key: --workers for cluster.workers.
inline std::string flag_of(const std::string& key) { return "--" + key.substr(key.find('.') + 1); }

// Parsing will fill `options`.
void add_commands(CLI::App& app, Options& options);

}  // namespace congru
