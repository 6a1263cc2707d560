#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "comm/role.h"
#include "launch/run/equipment.h"
#include "server/server.h"
#include "worker/replicas/replicas.h"
#include "worker/worker.h"

namespace congru {

// Wires up whatever the scheduler starts this task as: a server, a worker, or a worker that keeps the one
// shard itself, on each of its replicas.
class Task final : public Role {
 public:
  using Equip = std::function<std::unique_ptr<Equipment>(const Start&)>;

  Task(TaskId id, Outbox& outbox, Equip equip = assigned_equipment);

  void receive(TaskId from, Message message) override;
  bool work() override { return !stopped_ && worker_ && worker_->work(); }
  bool stopped() const { return stopped_; }

 private:
  // For the copies of a shard, which have nothing to add to what the first one reports.
  struct Silence final : Outbox {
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

  void begin(Start start);
  void open_device(Index rank, Equipment& equipment);
  void fill_device(Index rank);

  TaskId id_;
  Outbox& outbox_;
  Equip equip_;
  bool stopped_ = false;

  Start start_;
  std::optional<Layout> layout_;
  Silence silence_;
  std::optional<ReplicaThreads> threads_;
  std::vector<Replica> replicas_;
  std::optional<Replicas> together_;
  std::optional<Worker> worker_;
};

}  // namespace congru
