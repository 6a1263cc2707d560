#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "job/hosts.h"
#include "job/listen.h"
#include "ops/optimizer.h"

// A resolved job. docs/jobs.md explains each key. The values here are the defaults, which must never change.
// Those of other kinds than the language model are in job/kind_rules.cc.

namespace congru {

enum class TokenKind : std::uint8_t { kWord, kChar };
enum class ModelKind : std::uint8_t { kLanguage, kClassifier, kRecommender, kTranslator };
enum class DateOrder : std::uint8_t { kAuto, kDayFirst, kMonthFirst, kYearFirst };
enum class Keep : std::uint8_t { kLast, kBest };
enum class DeviceChoice : std::uint8_t { kAuto, kCpu, kCuda };
enum class Wire : std::uint8_t { kFp32, kBf16 };
enum class Launcher : std::uint8_t { kLocal, kSsh, kSlurm, kMpi, kManual };

// A name in a table's header, or a number from 1.
using Column = std::variant<std::string, Index>;

struct DataSpec {
  std::vector<std::string> train;
  std::vector<std::string> valid;
  std::vector<std::string> test;
  double holdout = 0;
  TokenKind tokens = TokenKind::kWord;
  bool lowercase = false;
  std::string encoding = "utf-8";
  Index min_count = 1;
  std::optional<Index> max_vocabulary;

  // These do not travel with the job.
  std::vector<std::string> train_targets;  // For a translator, one for each file of `train`; none for tables.
  std::vector<std::string> valid_targets;
  std::vector<std::string> test_targets;
  std::map<std::string, Column, std::less<>> columns;  // By what they hold, such as "label".
  DateOrder date_order = DateOrder::kAuto;

  std::vector<std::string> all_files() const {
    std::vector<std::string> all;
    for (const auto* files : {&train, &train_targets, &valid, &valid_targets, &test, &test_targets})
      all.insert(all.end(), files->begin(), files->end());
    return all;
  }
};

struct ModelSpec {
  ModelKind kind = ModelKind::kLanguage;
  Index embedding = 256;
  Index hidden = 256;
  Index layers = 1;
  bool bidirectional = false;
  double dropout = 0;
  bool tied = false;
  bool sparse = true;
  Index samples = 0;
  std::string init;
};

struct TrainSpec {
  Index batch = 32;
  Index length = 35;
  Index epochs = 1;
  std::optional<Index> steps;
  Optimizer optimizer;
  double rate = 0.001;
  double decay = 1;
  Index decay_after = 1;
  Index warmup = 0;
  double clip = 0;
  Index seed = 1;
  Index slices = 1;
  Index staleness = 0;
  Precision precision = Precision::kFp32;
  double checkpoint_seconds = 300;
  std::optional<Index> checkpoint_steps;
  double smoothing = 0;
  // For the scheduler only.
  Keep keep = Keep::kLast;
  std::optional<Index> patience;
};

struct ClusterSpec {
  Index workers = 1;
  Index servers = 0;
  DeviceChoice device = DeviceChoice::kAuto;
  std::vector<Index> gpus;  // Empty means all.
  std::optional<Index> replicas;
  bool nvlink = false;
  std::optional<Index> threads;
  double timeout_seconds = 10;
  double stall_seconds = 600;
  Wire wire = Wire::kFp32;

  // These do not travel with the job.
  Launcher launcher = Launcher::kLocal;
  std::string hostfile;
  std::string program;
  Range ports;  // None means any free ones.
  Listen listen;
  bool encrypt = true;
  double start_seconds = 60;
  std::vector<std::string> rank_command;  // The user's own program, if that is what the workers are.

  // Without servers, the one worker holds the one shard.
  Index shards() const { return servers == 0 ? 1 : servers; }
};

struct Job {
  DataSpec data;
  ModelSpec model;
  TrainSpec train;
  ClusterSpec cluster;
  // For the planner only. They do not travel to the tasks.
  std::vector<Host> hosts;
  std::vector<Rule> rules;
};

}  // namespace congru
