#include "launch/cluster/cluster.h"

#include <fmt/format.h>

#include "base/error.h"
#include "base/version.h"
#include "comm/addresses.h"
#include "job/this_host.h"
#include "scheduler/scheduler.h"
#include "scheduler/store/crew.h"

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
  return given ? *given : secret_in(folder);
}

// Numeric, or empty for every interface.
std::string interface_of(const ClusterSpec& cluster) {
  if (cluster.launcher == Launcher::kLocal || cluster.listen.host.empty()) return "";
  const std::vector<std::string> addresses = resolve(cluster.listen.host);
  if (addresses.empty())
    throw Error("cluster.listen names {}, which does not resolve; write an address of this host",
                cluster.listen.host);
  return addresses.front();
}

Welcome welcome_of(const ClusterSpec& cluster, const RunFolder& folder, RunId run) {
  // A job that only this machine can join opens no port to others.
  const std::string interface = interface_of(cluster);
  return {run,
          fs::absolute(folder.root()),
          cluster.device,
          {.deadlines = {cluster.timeout_seconds, cluster.stall_seconds},
           .between_hosts = cluster.launcher != Launcher::kLocal,
           .encrypt = cluster.encrypt,
           .ports = cluster.ports,
           .interface = is_loopback(interface) ? interface : ""}};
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
      station_(secret_, run_, {kScheduler}),
      roster_({welcome_of(cluster, folder, run_), version(), hosts}, station_),
      address_(listen(hosts)) {
  station_.set_deadlines({cluster.timeout_seconds, cluster.stall_seconds});
  fs::create_directories(folder.logs());
  const std::string address = joinable(address_);
  contact_file_.emplace(folder, SchedulerContact{run_, address});
  launches_.emplace(cluster, launches_for(cluster, hosts, {address, secret_, fs::absolute(folder.logs())}));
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
    station_.listen_locally(socket);
    return {socket};
  }
  const std::string interface = interface_of(cluster_);
  const Index given = cluster_.listen.port;
  const Index port = station_.listen_remotely(interface, given != 0 ? Range{given, 1} : cluster_.ports, true);
  if (!interface.empty()) return {"", {interface}, port};
  std::vector<std::string> preferred{host_name()};
  if (!hosts.empty())
    preferred.insert(preferred.begin(), address_towards(hosts.back().address.empty() ? hosts.back().name
                                                                                     : hosts.back().address));
  return {"", own_addresses(preferred), port};
}

Cluster::~Cluster() {
  try {
    see_off();
  } catch (const std::exception& error) {
    console_.warn(
        fmt::format("the agents could not be dismissed, and will end by themselves: {}", error.what()));
  }
}

void Cluster::see_off() {
  roster_.dismiss_all(farewell_);
  for (const Stopwatch watch; !roster_.empty() && watch.seconds() < kExitSeconds;) {
    const std::optional<Letter> letter = station_.receive(kTick);
    if (!letter || letter->from.role != RoleKind::kAgent) continue;
    roster_.receive(letter->from, letter->message);
    if (std::holds_alternative<Join>(letter->message)) station_.send(letter->from, farewell_);
  }
  launches_->wait(kExitSeconds / 2);
}

void Cluster::warn_of_strangers() {
  const std::optional<std::string> refusal = station_.take_refusal();
  if (!refusal || (since_stranger_ && since_stranger_->seconds() < kRemarkSeconds)) return;
  since_stranger_.emplace();
  console_.warn("a caller was turned away: " + *refusal);
}

std::vector<Host> Cluster::gather() {
  double remark_at = 2;
  const Stopwatch watch;
  for (std::string awaited; !(awaited = roster_.awaited()).empty();) {
    if (signal() != 0) {
      farewell_ = {status_after(signal())};
      throw Interrupted{signal()};
    }
    warn_of_strangers();
    if (watch.seconds() > cluster_.start_seconds) {
      throw Error("{} did not join within {} seconds; {}, or raise cluster.start_seconds", awaited,
                  cluster_.start_seconds,
                  cluster_.launcher == Launcher::kManual ? "run the `congru join` lines above"
                                                         : "see the logs in the run folder");
    }
    if (watch.seconds() > remark_at) {
      console_.say("waiting for " + awaited);
      remark_at += std::max(kRemarkSeconds, remark_at / 2);
    }
    const std::optional<Letter> letter = station_.receive(kTick);
    if (!letter) launches_->check(roster_);
    if (!letter || letter->from.role != RoleKind::kAgent) continue;
    const auto [kind, host, remark] = roster_.receive(letter->from, letter->message);
    if (kind == Roster::News::kRefused) throw Error("{}", remark);
    if (kind == Roster::News::kLeft) console_.say(fmt::format("host {} was lost: {}", host, remark));
    if (kind != Roster::News::kArrived) continue;
    if (cluster_.launcher == Launcher::kManual) console_.say(fmt::format("host {} has joined", host));
    if (!remark.empty()) console_.warn(remark);
  }
  return roster_.hosts();
}

void Cluster::drive(Leader& leader) {
  farewell_ = failure();
  Stopwatch since_chores;
  launches_->revive(roster_);
  leader.tick(0);
  for (const Stopwatch clock; !leader.stopped();) {
    if (since_chores.seconds() > kChoreSeconds) {
      since_chores = {};
      if (signal() == 0) launches_->revive(roster_);
      warn_of_strangers();
    }
    std::optional<Letter> letter = station_.receive(kTick);
    // First, so that what the same signal did to a task is not taken for a failure.
    if (signal() != 0) leader.interrupt(signal());
    leader.tick(clock.seconds());
    if (letter) leader.receive(letter->from, std::move(letter->message));
  }
}

Outcome Cluster::run(const RunSpec& run, Observer& observer) {
  Scheduler scheduler(run, roster_, station_, observer);
  drive(scheduler);
  Outcome outcome{scheduler.finished() ? 0 : signal(), scheduler.last_checkpoint()};
  farewell_ = {status_after(outcome.signal)};
  return outcome;
}

int Cluster::run_program(const Job& job, const Plan& plan, Observer& observer) {
  Crew crew(job, plan, roster_, station_, observer, fs::current_path());
  drive(crew);
  farewell_ = {status_after(signal())};
  return signal();
}

}  // namespace congru
