#include "library/store_connection.h"

#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <thread>

#include "base/error.h"
#include "comm/net/endpoint.h"
#include "job/this_host.h"
#include "library/caught_signals.h"
#include "runtime/in_process.h"
#include "runtime/rank_process.h"
#include "runtime/reports/program_reporter.h"
#include "scheduler/program/user_program.h"

namespace congru {
namespace {

class ToCluster final : public StoreConnection {
 public:
  ToCluster(const Envelope& envelope, const Assignment& assignment)
      : network_(Secret(assignment.secret, "the assignment"), envelope.run, envelope.to,
                 assignment.socket_threads) {
    rank = envelope.to.task.rank;
    setup = assignment.rank.value();
    // It is a file, but a person may be watching, and a rank may be killed.
    ::setlinebuf(stdout);
    network_.set_link_settings(assignment.link_settings, assignment.socket_folder);
    network_.call_scheduler(assignment.scheduler);
    network_.send(kScheduler, Hello{.pid = ::getpid()});
  }

  Network& network() override { return network_; }
  std::optional<Incoming> receive(std::chrono::milliseconds timeout) override {
    std::optional<Incoming> incoming = network_.receive(timeout);
    // Its agent is about to kill it, and an exception before that would look like a fault of the program.
    if (incoming && std::holds_alternative<Stop>(incoming->message))
      std::this_thread::sleep_for(std::chrono::seconds(1));
    return incoming;
  }
  void wake() override { network_.wake(); }

 private:
  Endpoint network_;
};

// The same coordinator and server as in a cluster. They run whenever the rank waits for a message.
class WithinProcess final : public StoreConnection {
 public:
  WithinProcess() {
    cluster_.on_signal = [this](int signal) {
      signals_.reset();
      ::kill(::getpid(), signal);
    };
  }

  Network& network() override { return cluster_.rank_network(); }
  std::optional<Incoming> receive(std::chrono::milliseconds timeout) override try {
    do {
      if (signals_ && signals_->received() != 0) cluster_.coordinator().interrupt(signals_->received());
      if (std::optional<Incoming> incoming = cluster_.take_rank_message()) return incoming;
    } while (cluster_.advance() || (timeout.count() > 0 && cluster_.wait_for_background_work()));
    return std::nullopt;
  } catch (...) {
    // Its server has stopped halfway through something, so nothing more may be saved.
    is_broken_ = true;
    throw;
  }
  // Nothing else would run the coordinator, which still has to save a loop that was left or interrupted.
  void close() override {
    network().send(kScheduler, Call{Call::kFinish});
    while (!is_broken_ && receive(kWaitPeriod)) {
    }
    set_saves_on_signal(false);
  }
  bool waits_for_others() const override { return false; }
  void set_saves_on_signal(bool saves) override {
    const int missed = signals_ ? signals_->received() : 0;
    signals_.reset();
    if (missed != 0) ::kill(::getpid(), missed);
    if (saves) signals_.emplace();
  }

 private:
  RunSpec run_{.job = {.cluster = {.servers = 1}},
               .plan = {.hosts = {this_host(DeviceChoice::kCpu)}, .tasks = {{worker_id(0)}, {server_id(0)}}},
               .program_folder = Path()};
  Console console_;
  ProgramReporter observer_{console_, console_.width().has_value()};
  bool is_broken_ = false;
  InProcessCluster cluster_{run_, observer_};
  UserProgram program_{cluster_.coordinator()};
  std::optional<CaughtSignals> signals_;
};

}  // namespace

std::unique_ptr<StoreConnection> open_connection() {
  const std::optional<Envelope> envelope = take_rank_assignment();
  if (!envelope) return std::make_unique<WithinProcess>();
  return std::make_unique<ToCluster>(*envelope, std::get<Assignment>(envelope->message));
}

std::optional<Incoming> next_message(StoreConnection& connection, std::chrono::milliseconds timeout) {
  std::optional<Incoming> incoming = connection.receive(timeout);
  if (!incoming) return incoming;
  if (const auto* failed = std::get_if<Failed>(&incoming->message)) throw Error("{}", failed->reason);
  if (std::holds_alternative<Stop>(incoming->message))
    throw Error("the scheduler has ended this rank's part in the run");
  if (const auto* lost = std::get_if<Lost>(&incoming->message)) {
    if (incoming->from == kScheduler) throw Error("scheduler was lost: {}", lost->how);
    // The scheduler replaces the server, or this rank, or ends the run.
    connection.network().send(kScheduler, Unreachable{{incoming->from, lost->incarnation}, lost->how});
  }
  return incoming;
}

void say_finished(StoreConnection& connection) {
  connection.network().send(kScheduler, Call{Call::kFinish});
  std::optional<Incoming> incoming;
  while (!incoming || !std::holds_alternative<Reply>(incoming->message))
    incoming = next_message(connection, kWaitPeriod);
}

}  // namespace congru
