#pragma once

#include <optional>

#include "job/job_file.h"
#include "launch/cluster/cluster.h"
#include "launch/cluster/uploads.h"

namespace congru {

// With the hosts of Slurm's allocation, if that is the launcher.
Job job_in_allocation(const Settings& settings);
// Where a launcher has started this command on every host, all but the first serve as agents. It returns the
// exit status if this process has served as an agent, and nothing on the first host.
std::optional<int> serve_unless_first(const Job& job, const RunFolder& folder, Signals& signals,
                                      Console& console);

// For a command that keeps no run: `out` if it is given, a temporary folder on one machine, or else
// runs/NAME. For a URL it is a temporary one, whose metrics are uploaded.
class WorkFolder {
 public:
  // One that holds a run is a UsageError.
  WorkFolder(const Path& out, const Path& name, Launcher launcher);

  const RunFolder& get() const { return folder_; }
  bool is_temporary() const { return temporary_ != nullptr && !uploads_; }

 private:
  std::unique_ptr<TemporaryFolder> temporary_;
  RunFolder folder_;
  std::optional<Uploads> uploads_;
};

// Where jobs run: in this process, on this machine, or on a launcher's hosts. It starts agents when they are
// first needed, and keeps them for later jobs.
class JobRunner {
 public:
  // A device that this machine lacks is refused at once, before any long scan.
  JobRunner(const Job& job, const RunFolder& folder, Signals& signals, Console& console);

  // Fills in what the job, which is resolved from `settings`, leaves to the hosts.
  Plan place(Job& job, const ModelInfo& model_info, const Settings& settings);
  // Before `run`. It returns where the scheduler listens, if anywhere.
  Address open(const RunSpec& run);
  Outcome run(const RunSpec& run, Observer& observer);
  // The agents for a plan with servers.
  Cluster& cluster_for(const Job& job, const Plan& plan);

 private:
  bool in_process(const RunSpec& run) const { return here_ && run.job.cluster.servers == 0; }
  std::vector<Host> wait_for_agents(const ClusterSpec& cluster, const std::vector<Host>& hosts);

  const RunFolder& folder_;
  Signals& signals_;
  Console& console_;
  std::optional<Host> here_;  // With the local launcher.
  std::optional<Cluster> cluster_;
};

}  // namespace congru
