#pragma once

#include "launch/bench/measurement.h"

namespace congru {

constexpr const char* kLinksNeedHosts =
    "there are no links to measure, since no worker is on another host than a server; name two or more hosts "
    "and their launcher, as in: congru bench links --hostfile hosts.txt --launcher ssh";

// What `congru bench links` prints: the speed of each pair of hosts, and the step that those allow this job.
std::string links_report(const Measurement& measured, const Job& job, const ModelInfo& model_info, bool json);

}  // namespace congru
