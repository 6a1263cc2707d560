#pragma once

#include <memory>

#include "launch/console.h"
#include "launch/job/settings.h"
#include "launch/run/run_folder.h"
#include "server/local_parameters.h"
#include "worker/data/vocabulary.h"

namespace congru {

// The weights of a run folder, on a device of this process: the final ones or, while the run is unfinished,
// those of the newest checkpoint.
class TrainedModel {
 public:
  // `overrides` may choose the device, the threads and the encoding.
  TrainedModel(const RunFolder& folder, const Settings& overrides, Console& console);

  const Job& job() const { return job_; }
  const Vocabulary& vocabulary() const { return vocabulary_; }
  const Blueprint& blueprint() const { return blueprint_; }
  Device& device() { return *device_; }
  Parameters& parameters() { return parameters_; }
  Index step() const { return step_; }

 private:
  Job job_;
  Vocabulary vocabulary_;
  Blueprint blueprint_;
  Layout layout_;
  std::unique_ptr<Device> device_;
  Shard shard_;
  LocalParameters parameters_;
  Index step_ = 0;
};

}  // namespace congru
