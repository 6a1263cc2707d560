#pragma once

#include <optional>
#include <string>

#include "scheduler/observer.h"
#include "scheduler/roster.h"
#include "scheduler/run_spec.h"

namespace congru {

// Keeps the plan in step with the hosts that come and go. Shards move only when one has lost its host.
class Staffing {
 public:
  Staffing(const RunSpec& run, const Roster& roster, Observer& observer);

  const Plan& plan() const { return plan_; }
  // The job's, with the numbers of tasks that it has now.
  const ClusterSpec& cluster() const { return cluster_; }

  // For the hosts as they are now.
  void review(double now);
  // Throws an Error once the job has had no plan for cluster.start_seconds.
  void check_deadline(double now) const;
  bool stranded() const { return stranded_since_.has_value(); }

 private:
  bool has_host(const PlacedTask& task) const {
    return roster_.agent_of(plan_.hosts[task.host].name).has_value();
  }
  Index workers_with_hosts() const;
  void employ(const Host& newcomer);
  void adopt(Plan plan);

  const RunSpec& run_;
  const Roster& roster_;
  Observer& observer_;
  Plan plan_;
  ClusterSpec cluster_;
  std::optional<double> stranded_since_;
  std::vector<Problem> problems_;
};

}  // namespace congru
