#pragma once

#include <optional>

#include "base/console.h"
#include "base/temporary_folder.h"
#include "comm/net/endpoint.h"
#include "launch/cluster/launches.h"
#include "runtime/contact_files.h"
#include "runtime/training_run.h"

namespace congru {

// A signal ended the start-up.
struct Interrupted {
  int signal = 0;
};

// The run has failed after it lost a host, which may have been the cause.
class FailedAfterLosingAHost : public Error {
 public:
  using Error::Error;
};

// The scheduler's side of a job with agents: it listens, launches them, and gives the coordinator its
// messages and its time. The agents are dismissed when this goes.
class Cluster {
 public:
  // With no `hosts`, it takes those that the launcher brings.
  Cluster(const ClusterSpec& cluster, const std::vector<Host>& hosts, const RunFolder& folder,
          const Signals& signals, Console& console);
  Cluster(const Cluster&) = delete;
  ~Cluster();

  // Waits for the agents, and returns the hosts as they found them. The expected ones come first.
  std::vector<Host> wait_for_agents();
  Outcome run(const RunSpec& run, Observer& observer);
  // The workers are the user's own program. It returns the signal that ended the run, or 0.
  int run_program(const Job& job, const Plan& plan, Reporting reporting, Observer& observer);
  const Address& address() const { return address_; }

 private:
  static Dismiss failure() { return {1, "the run failed; the scheduler says why"}; }
  Address listen(const std::vector<Host>& hosts);
  int signal() const { return signals_.received() != 0 ? signals_.received() : registry_.signal(); }
  void drive(Coordinator& coordinator);
  void warn_of_refused_callers();
  void dismiss_agents();

  ClusterSpec cluster_;
  const Signals& signals_;
  Console& console_;
  RunId run_;
  Secret secret_;
  std::optional<TemporaryFolder> socket_folder_;
  Endpoint network_;
  HostRegistry registry_;
  Address address_;
  std::optional<ContactFile> contact_file_;
  std::optional<Launches> launches_;
  std::optional<Stopwatch> since_refusal_;
  Dismiss dismissal_ = failure();
};

}  // namespace congru
