#pragma once

#include <string>
#include <vector>

#include "scheduler/observer.h"
#include "scheduler/placement/plan.h"

namespace congru {

// From a server's host to a worker's.
struct LinkSpeed {
  Index from = 0;
  Index to = 0;
  double bytes_each_second = 0;
};

// One job on one size of cluster.
struct Measurement {
  std::string measure;  // Rows with the same one are compared.
  ClusterSpec cluster;  // With its replicas and threads filled in.
  bool on_gpus = false;
  double rate = 0;  // Tokens or bytes a second.
  double step_seconds = 0;
  StepParts shares;  // Of 1.
  Index bytes_each_step = 0;
  Index worker_peak_bytes = 0;
  Index server_peak_bytes = 0;
  Plan plan;
  std::vector<LinkSpeed> links;  // If the trial has measured them. A pair may come several times.
};

enum class RateUnit : bool { kTokens, kBytes };

std::string measurements_table(const std::vector<Measurement>& rows, RateUnit unit);
std::string measurements_json(const std::vector<Measurement>& rows, RateUnit unit);

}  // namespace congru
