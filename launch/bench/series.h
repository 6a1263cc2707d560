#pragma once

#include <functional>

#include "base/signals.h"
#include "job/job_file.h"
#include "job/model_info.h"
#include "launch/bench/measurement.h"
#include "launch/bench/options.h"

namespace congru {

// One short run, which keeps nothing.
struct Trial {
  std::string measure;
  Settings settings;
  // It may read the job's data into the token folder, which all trials share.
  std::function<ModelInfo(const Job& job, const Path& token_folder)> model_info;
  Index bytes_each_slice = 0;   // Where bytes are the unit.
  bool measures_links = false;  // See Start.
};

// `settings` with each combination of the counts that can run at all.
std::vector<Settings> cluster_sizes(const Settings& settings, const std::vector<Index>& workers,
                                    const std::vector<Index>& replicas, const std::vector<Index>& servers);

// Places every trial, runs one after the other on the same hosts, and prints what they measured. It returns
// the exit status. With bytes as the unit, workers only pull and push.
int run_series(std::vector<Trial> trials, RateUnit unit, const BenchOptions& options, Signals& signals,
               const std::function<std::string(const std::vector<Measurement>&)>& own_report = {});

}  // namespace congru
