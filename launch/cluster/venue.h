#pragma once

#include <optional>

#include "launch/cluster/cluster.h"
#include "launch/job/job_file.h"

namespace congru {

// With the hosts of Slurm's allocation, if that is the launcher.
Job job_in_allocation(const Settings& settings, Files files = Files::kMustExist);
// Where a launcher has started this command on every host, all but the first serve as agents. The exit status
// of one that has; else nothing.
std::optional<int> serve_unless_first(const Job& job, const RunFolder& folder, Signals& signals,
                                      Console& console);

// Where jobs run: in this process, on this machine, or on a launcher's hosts. It starts agents when they are
// first needed, and keeps them for later jobs.
class Venue {
 public:
  // A device that this machine lacks is refused at once, before any long scan.
  Venue(const Job& job, const RunFolder& folder, Signals& signals, Console& console);

  // Fills in what the job, which is resolved from `settings`, leaves to the hosts.
  Plan place(Job& job, const Blueprint& blueprint, const Settings& settings, Files files = Files::kMustExist);
  // Before `run`. It returns where the scheduler listens, if anywhere.
  Address open(const RunSpec& run);
  Outcome run(const RunSpec& run, Observer& observer);

 private:
  bool in_process(const RunSpec& run) const { return here_ && run.job.cluster.servers == 0; }
  std::vector<Host> gather(const ClusterSpec& cluster, const std::vector<Host>& hosts);

  const RunFolder& folder_;
  Signals& signals_;
  Console& console_;
  std::optional<Host> here_;  // With the local launcher.
  std::optional<Cluster> cluster_;
};

}  // namespace congru
