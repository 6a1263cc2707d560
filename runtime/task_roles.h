#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "comm/messages/role.h"
#include "runtime/task_devices.h"
#include "server/server.h"
#include "worker/replicas/replicas.h"
#include "worker/worker.h"

namespace congru {

// What a task is for one generation: a server, a worker, or a worker that keeps the one shard itself, on each
// of its replicas.
class TaskRoles final : public Role {
 public:
  TaskRoles(TaskId id, Outbox& outbox, Start start)
      : id_(id),
        outbox_(outbox),
        start_(std::move(start)),
        layout_(start_.model_info, start_.job.cluster.shards()) {}

  // Not in the constructor, so that its errors are reported before any device is closed.
  void build(UnsavedWeights unsaved = {});
  // What the next generation's shard keeps of this one's, when it loads its files.
  UnsavedWeights weights_missing_for(const Start& next);
  // What the user should know of the devices, once they are built.
  std::vector<std::string> notes() const { return threads_->with_names(notes_); }

  void receive(TaskId from, Message message) override;
  bool work() override;
  bool has_background_work() const override {
    return replicas_[0].server && replicas_[0].server->has_background_work();
  }

 private:
  // For the copies of a shard, which have nothing to add to what the first one reports.
  struct DiscardingOutbox final : Outbox {
    void send(TaskId /*to*/, Message /*message*/) override {}
  };
  // All that lives on one device.
  struct Replica {
    std::unique_ptr<Device> device;
    std::unique_ptr<Collective> collective;
    std::unique_ptr<Link> link;
    std::unique_ptr<Server> server;
    std::unique_ptr<Parameters> parameters;
    std::unique_ptr<Model> model;
  };

  void open_device(Index rank, TaskDevices& devices);
  void connect_device(Index rank, TaskDevices& devices);
  void fill_device(Index rank);

  TaskId id_;
  Outbox& outbox_;
  Start start_;
  Layout layout_;
  UnsavedWeights unsaved_;  // While it is built.
  DiscardingOutbox discarded_;
  std::optional<ReplicaThreads> threads_;
  std::vector<Replica> replicas_;
  std::vector<std::vector<std::string>> notes_;  // By replica.
  std::optional<Replicas> together_;
  std::optional<Worker> worker_;
};

}  // namespace congru
