#pragma once

#include <functional>
#include <memory>

#include "job/settings.h"
#include "models/kind.h"
#include "runtime/prediction/fixed_parameters.h"
#include "runtime/run_folder.h"
#include "scheduler/placement/plan.h"

namespace congru {

// The job of a run folder, for this process. `overrides` may choose the device, the threads and how files are
// read.
Job trained_job(const RunFolder& folder, const Settings& overrides);

// For reading the saves of any folder, a run folder of an old format among them.
SavedStep::Options options_for_saves(const Path& folder, bool drops_pages = false);

// The weights of a run folder, on a device of this process: the final ones or, while the run is unfinished,
// those of the checkpoint that it would keep if it ended now.
class TrainedModel {
 public:
  using Remark = std::function<void(const std::string&)>;

  // `remark` may be empty.
  TrainedModel(const RunFolder& folder, const Settings& overrides, const Remark& remark);

  const Job& job() const { return job_; }
  const Kind& kind() const { return *kind_; }
  const Lexicon& lexicon() const { return lexicon_; }
  // With every table dense, since all rows are here.
  const ModelInfo& model_info() const { return model_info_; }
  Device& device() { return *device_; }
  bool on_gpu() const { return !placed_.gpus.empty(); }
  int threads() const { return static_cast<int>(placed_.threads.value()); }
  FixedParameters& parameters() { return parameters_; }
  Index step() const { return step_; }
  // A UsageError unless it is among Kind::options.
  void check_option(std::string_view name) const;

 private:
  Job job_;
  std::unique_ptr<Kind> kind_;
  Lexicon lexicon_;
  ModelInfo model_info_;
  PlacedTask placed_;
  std::unique_ptr<Device> device_;
  FixedParameters parameters_;
  Index step_ = 0;
};

}  // namespace congru
