#include "launch/kubernetes/pods.h"

#include <nlohmann/json.hpp>
#include <thread>

#include "base/process.h"
#include "base/stopwatch.h"
#include "launch/cluster/cluster.h"

namespace congru {
namespace {

struct DeploymentEnd {
  Index deployment = 0;
  std::string job_uid;
  bool succeeded = false;
};

// Its `deployment` is 0 if none has ended.
DeploymentEnd read_end(const RunFolder& folder) {
  try {
    const auto files = file_system_of(folder.root());
    if (!files->exists(folder.ended_deployment())) return {};
    const auto document = nlohmann::json::parse(files->read(folder.ended_deployment()));
    return {document.at("deployment"), document.at("job_uid"), document.at("succeeded")};
  } catch (const std::exception&) {
    return {};
  }
}

// A failure to write it must not hide how the run has ended.
void write_end(const RunFolder& folder, const DeploymentEnd& end) {
  const nlohmann::json document = {
      {"format", 1}, {"deployment", end.deployment}, {"job_uid", end.job_uid}, {"succeeded", end.succeeded}};
  try {
    const auto files = file_system_of(folder.root());
    files->make_folder(folder.root());
    files->write_atomically(folder.ended_deployment(), document.dump(2) + "\n");
  } catch (const std::exception& error) {
    Console().warn(fmt::format("the other pods will end only after cluster.start_seconds: {}", error.what()));
  }
}

// NFS 4 keeps the lock of a node that has vanished until its lease is over.
void wait_for_earlier_pod(const RunFolder& folder, const Signals& signals) {
  constexpr double kLongestLeaseSeconds = 600;
  const auto locked = [&] {
    return has_appeared(folder.lock()) && File::append(folder.lock()).lock() == File::Lock::kHeldElsewhere;
  };
  if (!locked()) return;
  Console().say("waiting for an earlier scheduler to let go of the run folder");
  const Stopwatch watch;
  while (locked() && signals.received() == 0 && watch.seconds() < kLongestLeaseSeconds) {
  }
}

// Wrong input would be wrong again.
bool is_worth_another_try(const std::exception& error) {
  return dynamic_cast<const UsageError*>(&error) == nullptr &&
         dynamic_cast<const PlacementError*>(&error) == nullptr;
}

}  // namespace

Index next_deployment(const RunFolder& folder) { return read_end(folder).deployment + 1; }

int schedule_in_pod(Index deployment, const RunFolder& folder, const Signals& signals,
                    const std::function<int()>& command) {
  constexpr int kMostFailures = 5;
  const std::string job_uid = environment(kJobUidVariable);
  // The pod before this one may have been lost after the end, before Kubernetes saw its exit status.
  if (const DeploymentEnd end = read_end(folder); end.deployment == deployment && end.job_uid == job_uid) {
    if (end.succeeded) return 0;
    throw Error("the run has failed in an earlier pod of this Job, whose log says why");
  }
  for (int failures = 0; signals.received() == 0;) {
    try {
      wait_for_earlier_pod(folder, signals);
      if (read_end(folder).deployment == deployment) write_end(folder, {deployment - 1});
      // Any other status means that a pod was told to stop, and the run has saved.
      if (command() != 0) continue;
      write_end(folder, {deployment, job_uid, true});
      return 0;
    } catch (const std::exception& error) {
      const bool evicted =
          signals.received() != 0 || dynamic_cast<const FailedAfterLosingAHost*>(&error) != nullptr;
      if (!evicted && (++failures == kMostFailures || !is_worth_another_try(error))) {
        write_end(folder, {deployment, job_uid, false});
        throw;
      }
      Console().warn(fmt::format("{}\nThe run starts again from its last checkpoint.", error.what()));
    }
  }
  return status_after(signals.received());
}

int join_in_pod(Index deployment, const RunFolder& folder, JoinOptions options, Signals& signals) {
  constexpr std::chrono::milliseconds kPause{250};
  // The same objects may have been applied again. Then their scheduler is about to take back the old end.
  constexpr double kDoubtSeconds = 60;
  Console console;
  const double wait_seconds = std::exchange(options.wait_seconds, 0);
  // As for the scheduler, the variable comes before the file.
  if (secret_in_environment()) options.secret_file.clear();
  options.secret_readers = SecretReaders::kOwnerAndGroup;
  bool may_be_old = true;
  std::string cause;
  for (Stopwatch alone; signals.received() == 0; std::this_thread::sleep_for(kPause)) {
    const DeploymentEnd end = read_end(folder);
    may_be_old = may_be_old && end.deployment == deployment;
    if (end.deployment == deployment &&
        (!may_be_old || alone.seconds() > std::min(kDoubtSeconds, wait_seconds))) {
      if (end.succeeded) return 0;
      throw Error("the run has failed; the log of the scheduler's pod says why");
    }
    if (alone.seconds() > wait_seconds) throw SchedulerNotReached(wait_seconds, cause);
    const auto wait_because = [&](const std::string& now) {
      if (std::exchange(cause, now) != now) console.say(fmt::format("waiting for the scheduler ({})", now));
    };
    bool welcomed = false;
    try {
      run_agent(options, signals, console, [&] { welcomed = true; });
    } catch (const SchedulerNotReached& error) {
      wait_because(error.cause());
    } catch (const std::runtime_error& error) {
      wait_because(error.what());
    }
    if (welcomed) alone = {};
  }
  return status_after(signals.received());
}

}  // namespace congru
