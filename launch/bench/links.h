#pragma once

#include "launch/bench/measurement.h"

namespace congru {

// What `congru bench links` prints: the speed of each pair of hosts, and the step that those allow this job.
std::string links_report(const Measurement& measured, const Job& job, const ModelInfo& model_info, bool json);

}  // namespace congru
