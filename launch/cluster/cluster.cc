#include "launch/cluster/cluster.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "base/version.h"
#include "base/wording.h"
#include "comm/net/addresses.h"
#include "job/this_host.h"
#include "scheduler/program/user_program.h"
#include "scheduler/training/training.h"

namespace congru {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::milliseconds kTick{20};  // How soon a signal is noticed.
constexpr double kChoreSeconds = 0.2;
constexpr double kExitSeconds = 5;
constexpr double kRemarkSeconds = 10;

Secret secret_for(const ClusterSpec& cluster, const RunFolder& folder) {
  if (cluster.launcher == Launcher::kLocal) return Secret::draw();
  const std::optional<Secret> given = secret_in_environment();
  const bool in_pod = cluster.launcher == Launcher::kKubernetes;
  return given ? *given : secret_in(folder, in_pod ? SecretReaders::kOwnerAndGroup : SecretReaders::kOwner);
}

// Numeric, or empty for every interface.
std::string interface_of(const ClusterSpec& cluster) {
  if (cluster.launcher == Launcher::kLocal || cluster.listen.host.empty()) return "";
  const std::vector<std::string> addresses = resolve(cluster.listen.host);
  if (addresses.empty())
    throw Error("cluster.listen names {}, which does not resolve; write an address of this host",
                cluster.listen.host);
  const auto reachable = std::ranges::find_if_not(addresses, is_loopback);
  return reachable == addresses.end() ? addresses.front() : *reachable;
}

Welcome welcome_of(const ClusterSpec& cluster, const RunFolder& folder, RunId run) {
  // A job that only this machine can join opens no port to others.
  const std::string interface = interface_of(cluster);
  const bool runs_program = !cluster.rank_command.empty();
  // Other launchers pass the environment on, or leave it to the user.
  const bool passes_variables =
      runs_program && (cluster.launcher == Launcher::kSsh || cluster.launcher == Launcher::kMpi);
  return {run,
          fs::absolute(folder.root()),
          cluster.device,
          {.deadlines = {cluster.timeout_seconds, cluster.stall_seconds},
           .between_hosts = cluster.launcher != Launcher::kLocal,
           .encrypt = cluster.encrypt,
           .ports = cluster.ports,
           .interface = is_loopback(interface) ? interface : ""},
          !runs_program,
          passes_variables ? storage_variables() : std::map<std::string, std::string>{},
          cluster.tables.spill_folder};
}

std::string joinable(const Address& address) {
  std::vector<std::string> items;
  for (const std::string& host : address.hosts) items.push_back(with_port(host, address.port));
  return items.empty() ? local_endpoint(address.socket) : fmt::format("{}", fmt::join(items, ","));
}

}  // namespace

Cluster::Cluster(const ClusterSpec& cluster, const std::vector<Host>& hosts, const RunFolder& folder,
                 const Signals& signals, Console& console)
    : cluster_(cluster),
      signals_(signals),
      console_(console),
      run_(random_id()),
      secret_(secret_for(cluster, folder)),
      network_(secret_, run_, {kScheduler}),
      registry_({welcome_of(cluster, folder, run_), version(), hosts}, network_),
      address_(listen(hosts)) {
  network_.set_deadlines({cluster.timeout_seconds, cluster.stall_seconds});
  fs::create_directories(folder.logs());
  const std::string address = joinable(address_);
  contact_file_.emplace(folder, SchedulerContact{run_, address});
  launches_.emplace(cluster, launches_for(cluster, hosts, {address, secret_, fs::absolute(folder.logs())}));
  if (cluster.launcher == Launcher::kKubernetes)
    console.say("the agents are the pods that `congru manifest` has printed for this job");
  if (cluster.launcher != Launcher::kManual) return;
  const bool in_file = !secret_in_environment();
  console.say(fmt::format("start an agent on {}{}:", hosts.size() > 1 ? "each host" : "the host",
                          in_file ? "" : fmt::format(", with the same {}", kSecretVariable)));
  for (const std::string& line :
       join_lines(cluster, hosts, address, in_file ? fs::absolute(folder.secret()) : ""))
    console.say("  " + line);
}

Address Cluster::listen(const std::vector<Host>& hosts) {
  if (cluster_.launcher == Launcher::kLocal) {
    const std::string socket = socket_folder_.emplace(kParentOfSockets).path() / "scheduler";
    network_.listen_locally(socket);
    return {socket};
  }
  const std::string interface = interface_of(cluster_);
  const Index given = cluster_.listen.port;
  const Index port = network_.listen_remotely(interface, given != 0 ? Range{given, 1} : cluster_.ports, true);
  // Debian and Ubuntu give a host's own name the address 127.0.1.1.
  if (is_loopback(interface) && cluster_.listen.host != interface && cluster_.listen.host != "localhost") {
    console_.warn(fmt::format(
        "cluster.listen names {}, which is {} here, so no other host can reach it; write an address instead",
        cluster_.listen.host, interface));
  }
  if (!interface.empty()) return {"", {interface}, port};
  std::vector<std::string> preferred{host_name()};
  if (!hosts.empty())
    preferred.insert(preferred.begin(), address_towards(hosts.back().address.empty() ? hosts.back().name
                                                                                     : hosts.back().address));
  return {"", own_addresses(preferred), port};
}

Cluster::~Cluster() {
  try {
    dismiss_agents();
  } catch (const std::exception& error) {
    console_.warn(
        fmt::format("the agents could not be dismissed, and will end by themselves: {}", error.what()));
  }
}

void Cluster::dismiss_agents() {
  registry_.dismiss_all(dismissal_);
  for (const Stopwatch watch; !registry_.empty() && watch.seconds() < kExitSeconds;) {
    const std::optional<Incoming> incoming = network_.receive(kTick);
    if (!incoming || incoming->from.role != RoleKind::kAgent) continue;
    registry_.receive(incoming->from, incoming->message);
    if (std::holds_alternative<Join>(incoming->message)) network_.send(incoming->from, dismissal_);
  }
  launches_->wait(kExitSeconds / 2);
}

void Cluster::warn_of_refused_callers() {
  const std::optional<std::string> refusal = network_.take_refusal();
  if (!refusal || (since_refusal_ && since_refusal_->seconds() < kRemarkSeconds)) return;
  since_refusal_.emplace();
  console_.warn("a caller was turned away: " + *refusal);
}

std::vector<Host> Cluster::wait_for_agents() {
  double remark_at = 2;
  const Stopwatch watch;
  for (std::string awaited; !(awaited = registry_.awaited()).empty();) {
    if (signal() != 0) {
      dismissal_ = {status_after(signal())};
      throw Interrupted{signal()};
    }
    warn_of_refused_callers();
    if (watch.seconds() > cluster_.start_seconds) {
      throw Error("{} did not join within {}; {}, or raise cluster.start_seconds", awaited,
                  in_seconds(cluster_.start_seconds),
                  cluster_.launcher == Launcher::kManual       ? "run the `congru join` lines above"
                  : cluster_.launcher == Launcher::kKubernetes ? "see `kubectl describe pods`"
                                                               : "see the logs in the run folder");
    }
    if (watch.seconds() > remark_at) {
      console_.say("waiting for " + awaited);
      remark_at += std::max(kRemarkSeconds, remark_at / 2);
    }
    const std::optional<Incoming> incoming = network_.receive(kTick);
    if (!incoming) launches_->check(registry_);
    if (!incoming || incoming->from.role != RoleKind::kAgent) continue;
    const auto [kind, host, remark] = registry_.receive(incoming->from, incoming->message);
    if (kind == HostRegistry::Event::kRefused) throw Error("{}", remark);
    if (kind == HostRegistry::Event::kLeft) console_.say(fmt::format("host {} was lost: {}", host, remark));
    if (kind != HostRegistry::Event::kArrived) continue;
    if (cluster_.launcher == Launcher::kManual) console_.say(fmt::format("host {} has joined", host));
    if (!remark.empty()) console_.warn(remark);
  }
  // tasks.json gives the first of this host's addresses.
  std::stable_partition(address_.hosts.begin(), address_.hosts.end(),
                        [&](const std::string& own) { return own == registry_.reached_at(); });
  return registry_.hosts();
}

void Cluster::drive(Coordinator& coordinator) try {
  dismissal_ = failure();
  Stopwatch since_chores;
  launches_->revive(registry_);
  coordinator.tick(0);
  for (const Stopwatch clock; !coordinator.stopped();) {
    if (since_chores.seconds() > kChoreSeconds) {
      since_chores = {};
      if (signal() == 0) launches_->revive(registry_);
      warn_of_refused_callers();
    }
    std::optional<Incoming> incoming =
        network_.receive(coordinator.has_background_work() ? kBackgroundPoll : kTick);
    // The signal is handled first. It may have ended tasks too, and that must not count as a failure.
    if (signal() != 0) coordinator.interrupt(signal());
    coordinator.tick(clock.seconds());
    if (incoming) coordinator.receive(incoming->from, std::move(incoming->message));
  }
} catch (const Error& error) {
  // Its subclasses decide the exit status.
  if (typeid(error) == typeid(Error) && registry_.has_lost_a_host())
    throw FailedAfterLosingAHost("{}", error.what());
  throw;
}

Outcome Cluster::run(const RunSpec& run, Observer& observer) {
  Coordinator coordinator(run, registry_, network_, observer);
  Training training(run, coordinator);
  drive(coordinator);
  Outcome outcome{training.finished() ? 0 : signal(), training.last_checkpoint()};
  dismissal_ = {status_after(outcome.signal)};
  return outcome;
}

int Cluster::run_program(const Job& job, const Plan& plan, Reporting reporting, Observer& observer) {
  const RunSpec run{.job = job, .plan = plan, .reporting = reporting, .program_folder = fs::current_path()};
  Coordinator coordinator(run, registry_, network_, observer);
  UserProgram program(coordinator);
  drive(coordinator);
  dismissal_ = {status_after(signal())};
  return signal();
}

}  // namespace congru
