#pragma once

#include <optional>
#include <string>

#include "scheduler/host_registry.h"
#include "scheduler/observer.h"
#include "scheduler/run_spec.h"

namespace congru {

// Keeps the plan in step with the hosts that come and go. Shards move only when one has lost its host.
// Built-in training goes on without the workers of a lost host. The ranks of a user's program move instead.
class Replanner {
 public:
  Replanner(const RunSpec& run, const HostRegistry& registry, Observer& observer);

  const Plan& plan() const { return plan_; }
  // The job's, with the numbers of tasks that it has now.
  const ClusterSpec& cluster() const { return cluster_; }

  // The parameters of a user's program. It returns why the servers cannot hold them, if they cannot.
  std::optional<Problem> declare(const Declare& declare);
  // For the hosts as they are now.
  void review(double now);
  // Throws an Error once the job has had no plan for cluster.start_seconds.
  void check_deadline(double now) const;
  bool lacks_hosts() const { return lacking_hosts_since_.has_value(); }

 private:
  bool has_host(const PlacedTask& task) const {
    return registry_.agent_of(plan_.hosts[task.host].name).has_value();
  }
  Index workers_with_hosts() const;
  void add_workers_on(const Host& newcomer);
  // Nothing, if the plan can stay.
  std::optional<Verdict> replan_training(const std::vector<Host>& hosts);
  std::optional<Verdict> replan_program(const std::vector<Host>& hosts) const;
  Verdict with_declared(Verdict verdict) const;
  // Kubernetes replaces a lost pod under the same name, so the plan stays as it is.
  void wait_for_new_pods(double now);
  void adopt(Plan plan);

  const RunSpec& run_;
  const HostRegistry& registry_;
  Observer& observer_;
  Plan plan_;
  ClusterSpec cluster_;
  std::optional<Declare> declared_;
  std::optional<double> lacking_hosts_since_;
  std::vector<Problem> problems_;
};

}  // namespace congru
