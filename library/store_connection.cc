#include "library/store_connection.h"

#include <unistd.h>

#include <cstdio>
#include <deque>

#include "comm/endpoint.h"
#include "job/this_host.h"
#include "runtime/rank_process.h"
#include "runtime/task.h"
#include "scheduler/store/store_scheduler.h"

namespace congru {
namespace {

class ToCluster final : public StoreConnection {
 public:
  ToCluster(const Envelope& envelope, const Assignment& assignment)
      : network_(Secret(assignment.secret, "the assignment"), envelope.run, envelope.to) {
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
    return network_.receive(timeout);
  }

 private:
  Endpoint network_;
};

// The same scheduler and server as in a cluster. They run whenever the rank waits for a message.
class WithinProcess final : public StoreConnection {
 public:
  WithinProcess() { scheduler_.set_servers({{{server_id(0)}}}); }

  Network& network() override { return of_rank_; }
  std::optional<Incoming> receive(std::chrono::milliseconds /*timeout*/) override {
    while (!queue_.empty()) {
      auto [to, incoming] = std::move(queue_.front());
      queue_.pop_front();
      if (to.role == RoleKind::kWorker) return std::move(incoming);
      (to == kScheduler ? static_cast<Role&>(scheduler_) : server_)
          .receive(incoming.from, std::move(incoming.message));
    }
    return std::nullopt;
  }

 private:
  using Queue = std::deque<std::pair<TaskId, Incoming>>;

  class Sender final : public Network {
   public:
    Sender(TaskId self, Queue& queue) : self_(self), queue_(queue) {}
    void send(TaskId to, Message message) override {
      queue_.emplace_back(to, Incoming{self_, std::move(message)});
    }

   private:
    TaskId self_;
    Queue& queue_;
  };

  Queue queue_;
  Sender of_rank_{worker_id(0), queue_};
  Sender of_server_{server_id(0), queue_};
  Sender of_scheduler_{kScheduler, queue_};
  Task server_{server_id(0), of_server_};
  StoreScheduler scheduler_{
      {.cluster = {.servers = 1}},
      {.hosts = {this_host(DeviceChoice::kCpu)}, .tasks = {{worker_id(0)}, {server_id(0)}}},
      of_scheduler_};
};

}  // namespace

std::unique_ptr<StoreConnection> open_connection() {
  const std::optional<Envelope> envelope = take_rank_assignment();
  if (!envelope) return std::make_unique<WithinProcess>();
  return std::make_unique<ToCluster>(*envelope, std::get<Assignment>(envelope->message));
}

}  // namespace congru
