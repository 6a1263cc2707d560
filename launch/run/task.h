#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "comm/role.h"
#include "server/server.h"
#include "worker/worker.h"

namespace congru {

// Wires up whatever the scheduler starts this task as: a server, a worker, or a worker with its own shard.
class Task final : public Role {
 public:
  using OpenDevice = std::function<std::unique_ptr<Device>(const Start&)>;

  // The device that the scheduler assigned.
  static std::unique_ptr<Device> assigned_device(const Start& start);

  Task(TaskId id, Outbox& outbox, OpenDevice open_device = assigned_device);

  void receive(TaskId from, Message message) override;
  bool work() override { return !stopped_ && worker_ && worker_->work(); }
  bool stopped() const { return stopped_; }

 private:
  void begin(Start start);

  TaskId id_;
  Outbox& outbox_;
  OpenDevice open_device_;
  bool stopped_ = false;

  Start start_;
  std::unique_ptr<Device> device_;
  std::optional<Layout> layout_;
  std::optional<Server> server_;
  std::unique_ptr<Parameters> parameters_;
  std::unique_ptr<Model> model_;
  std::optional<Worker> worker_;
};

}  // namespace congru
