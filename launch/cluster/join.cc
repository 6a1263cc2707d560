#include "launch/cluster/join.h"

#include <sysexits.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <iostream>
#include <sstream>
#include <thread>

#include "base/error.h"
#include "base/version.h"
#include "comm/messages/codec.h"
#include "comm/net/addresses.h"
#include "comm/net/endpoint.h"
#include "launch/cluster/allocation.h"
#include "launch/cluster/this_machine.h"
#include "runtime/contact_files.h"

namespace congru {
namespace {

namespace fs = std::filesystem;

std::string agent_name(const JoinOptions& options) {
  if (options.names_by_rank.empty()) return options.name.empty() ? own_host_name() : options.name;
  const std::optional<Rank> own = mpi_rank();
  if (!own || own->count != std::ssize(options.names_by_rank))
    throw Error("mpirun did not start exactly one agent for each host; try `--launcher ssh`");
  return options.names_by_rank[own->rank];
}

constexpr std::chrono::milliseconds kAgentTick{20};  // How soon a dead task is noticed.
constexpr std::chrono::milliseconds kRetry{250};
constexpr double kCallSeconds = 3;
constexpr double kTaskExitSeconds = 2;
constexpr double kWaitingRemarkSeconds = 30;
constexpr double kTimeoutsToRejoin = 3;

struct SchedulerAddresses {
  std::vector<std::string> hosts;
  Index port = 0;
};

// Nothing if it is not such a list.
std::optional<SchedulerAddresses> parse_addresses(const std::string& text) {
  SchedulerAddresses where;
  std::istringstream items(text.starts_with("tcp://") ? text.substr(6) : text);
  for (std::string item; std::getline(items, item, ',');) {
    const std::optional<Listen> address = split_port(item);
    if (!address || address->host.empty() || address->port == 0 ||
        (where.port != 0 && where.port != address->port))
      return std::nullopt;
    where.hosts.push_back(address->host);
    where.port = address->port;
  }
  return where.hosts.empty() ? std::nullopt : std::optional(where);
}

// One attempt after the other, until a scheduler takes this host.
class Joining {
 public:
  Joining(const JoinOptions& options, Signals& signals, Console& console,
          const std::function<void()>& on_welcome)
      : options_(options),
        signals_(signals),
        console_(console),
        on_welcome_(on_welcome),
        name_(agent_name(options)),
        local_(options.address.starts_with("ipc://")),
        given_(parse_addresses(options.address)) {
    if (!local_ && !given_) folder_.emplace(options.address);
    if (folder_ && options.address.find('/') == std::string::npos && !fs::is_directory(options.address)) {
      throw UsageError(
          "{} is neither an address nor a run folder; write it as in node1:7000, [fd00::1]:7000 or runs/book",
          options.address);
    }
    secret_file_ = options.secret_file;
    if (secret_file_ == "-") {
      std::string line;
      std::getline(std::cin, line);
      secret_.emplace(line, "standard input");
    }
    if (secret_file_.empty()) secret_ = secret_in_environment();
    if (secret_file_.empty() && folder_) secret_file_ = folder_->secret();
    if (!secret_ && secret_file_.empty()) {
      throw UsageError("an agent needs the job's secret; give --secret-file RUN/secret, or set {}",
                       kSecretVariable);
    }
  }

  // The exit status, or nothing if the scheduler is not there yet.
  std::optional<int> attempt() {
    if (!secret_ && !has_appeared(secret_file_))
      return not_yet(
          fmt::format("there is no {}; share the run folder with this host, or set {} if the job has it",
                      secret_file_.string(), kSecretVariable));
    const Secret secret = secret_ ? *secret_ : read_secret(secret_file_, options_.secret_readers);
    if (local_) return serve(secret, options_.address, "");
    const std::optional<SchedulerAddresses> where =
        folder_ ? parse_addresses(read_contact(*folder_).address) : given_;
    if (!where)
      return not_yet(fmt::format(
          "no job with a launcher is running in {}, or it is not shared with this host", options_.address));
    const Reach found = reach(where->hosts, where->port, kCallSeconds);
    if (found.answered.empty())
      return not_yet(found.failures + "; check the address, the firewall and cluster.listen", !found.refused);
    for (const std::string& address : found.answered) {
      if (const auto status = serve(secret, remote_endpoint(address, where->port), address)) return status;
    }
    if (cause_ != Links::kRejected) return std::nullopt;
    throw Error(
        "the scheduler at {} turned this host away: the secret is wrong, or that port is not this job's; "
        "check {} and --secret-file",
        with_port(found.answered.front(), where->port), kSecretVariable);
  }

  bool rejoining() const { return since_loss_.has_value(); }
  const std::string& cause() const { return cause_; }

 private:
  // Once it has been in the job, only a partition is worth waiting for, and not for long: the scheduler's
  // whole host may be gone.
  std::nullopt_t not_yet(std::string cause, bool cut_off = false) {
    if (since_loss_ && (!cut_off || since_loss_->seconds() > kTimeoutsToRejoin * timeout_seconds_))
      throw Error("the scheduler was lost: {}", loss_);
    cause_ = std::move(cause);
    return std::nullopt;
  }

  std::optional<int> serve(const Secret& secret, const std::string& endpoint, const std::string& address) {
    const std::string route = local_ ? "" : address_towards(address);
    const bool on_its_host = route == address || is_loopback(address);
    Endpoint network(secret, 0, {{RoleKind::kAgent, random_id()}});
    if (since_loss_) network.set_deadlines({std::min(timeout_seconds_, kCallSeconds)});
    network.call_scheduler(endpoint);
    ThisMachine machine(name_, secret, endpoint, route, options_.rank_command);
    const Rank launch = mpi_rank().value_or(slurm_rank().value_or(Rank{}));
    Agent agent({name_, version(), since_loss_ ? 1 : launch.count, on_its_host ? "" : address}, network,
                machine);
    signals_.defer();
    while (!agent.end()) {
      const bool welcomed = agent.welcomed();
      if (std::optional<Incoming> incoming = network.receive(kAgentTick))
        agent.receive(incoming->from, std::move(incoming->message));
      if (agent.welcomed() && !welcomed) {
        console_.say(fmt::format("host {} has reached the scheduler at {}", name_, endpoint));
        on_welcome_();
      }
      // A terminal that closes on another host takes only that host out of the run.
      const bool leaves = options_.leave_on_signal || (signals_.received() == SIGHUP && !local_);
      if (signals_.received() != 0 && (!agent.welcomed() || leaves)) {
        network.send(kScheduler, Leave{});
        return status_after(signals_.received());
      }
      if (signals_.received() != 0) agent.pass_on(signals_.received());
      agent.work();
    }
    const bool unreadable = agent.loss().starts_with(kUnreadable);
    if (!agent.welcomed() && !agent.loss().empty() && !unreadable) return not_yet(agent.loss());
    if (!agent.loss().empty() && !unreadable && !local_) {
      loss_ = agent.loss();
      since_loss_.emplace();
      since_duplicate_.reset();
      timeout_seconds_ = machine.timeout_seconds();
      return not_yet(loss_, true);
    }
    const auto [status, reason] = *agent.end();
    if (status == EX_TEMPFAIL) {
      if (!since_duplicate_) since_duplicate_.emplace();
      if (since_duplicate_->seconds() > 2 * timeout_seconds_) throw Error("{}", reason);
      return not_yet(reason, true);
    }
    machine.end_tasks(status == 1 ? 0 : kTaskExitSeconds);
    network.send(kScheduler, Leave{});
    if (status == 1) throw Error("{}", reason);
    return static_cast<int>(status);
  }

  const JoinOptions& options_;
  Signals& signals_;
  Console& console_;
  const std::function<void()>& on_welcome_;
  std::string name_;
  bool local_;
  std::optional<SchedulerAddresses> given_;
  std::optional<RunFolder> folder_;
  Path secret_file_;
  std::optional<Secret> secret_;
  std::string cause_;
  std::string loss_;
  std::optional<Stopwatch> since_loss_;
  std::optional<Stopwatch> since_duplicate_;  // Since another agent was first found under this name.
  double timeout_seconds_ = Deadlines{}.silence_seconds;
};

// A scheduler that was killed cannot remove its own socket.
class SocketRemover {
 public:
  explicit SocketRemover(const std::string& address)
      : socket_(address.starts_with("ipc://") ? address.substr(6) : "") {}
  SocketRemover(const SocketRemover&) = delete;
  ~SocketRemover() {
    std::error_code ignored;
    if (::getppid() != parent_ && fs::is_socket(socket_, ignored) && fs::remove(socket_, ignored))
      fs::remove(socket_.parent_path(), ignored);
  }

 private:
  Path socket_;
  pid_t parent_ = ::getppid();
};

}  // namespace

int run_agent(const JoinOptions& options, Signals& signals, Console& console,
              const std::function<void()>& on_welcome) {
  // A job on this machine alone stays where its user has put it.
  if ((mpi_rank() || slurm_rank()) && !options.address.starts_with("ipc://")) use_every_core();
  const SocketRemover sweeper(options.address);
  Joining joining(options, signals, console, on_welcome);
  double remark_at = 1;
  for (const Stopwatch watch; signals.received() == 0; std::this_thread::sleep_for(kRetry)) {
    if (const std::optional<int> status = joining.attempt()) return *status;
    if (!joining.rejoining() && watch.seconds() > options.wait_seconds)
      throw SchedulerNotReached(options.wait_seconds, joining.cause());
    if (watch.seconds() < remark_at) continue;
    console.say(fmt::format("waiting for the scheduler ({})", joining.cause()));
    remark_at = watch.seconds() + kWaitingRemarkSeconds;
  }
  return status_after(signals.received());
}

}  // namespace congru
