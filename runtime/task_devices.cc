#include "runtime/task_devices.h"

#include <algorithm>

#include "ops/copying_collective.h"
#include "ops/devices.h"

namespace congru {
namespace {

class CpuDevices final : public TaskDevices {
 public:
  explicit CpuDevices(const Start& start)
      : threads_(std::max<Index>(1, start.threads / start.replicas)),
        duty_(start.role == RoleKind::kServer && !start.has_own_cores ? Duty::kBursts : Duty::kSteady),
        precision_(start.role == RoleKind::kWorker ? start.job.train.precision : Precision::kFp32),
        board_(std::make_shared<CopyingCollective::Board>(start.replicas)) {}

  std::unique_ptr<Device> open(Index /*replica*/) override {
    return open_cpu(static_cast<int>(threads_), duty_, precision_);
  }
  std::unique_ptr<Collective> join(Device& device, Index replica, Rendezvous& rendezvous) override {
    return std::make_unique<CopyingCollective>(device, replica, board_, rendezvous);
  }

 private:
  Index threads_;
  Duty duty_;
  Precision precision_;
  std::shared_ptr<CopyingCollective::Board> board_;
};

class GpuDevices final : public TaskDevices {
 public:
  explicit GpuDevices(const Start& start) : start_(start) {}

  std::unique_ptr<Device> open(Index replica) override {
    return open_gpu(start_.gpus.at(replica), start_.job.train.precision);
  }
  std::unique_ptr<Collective> join(Device& device, Index replica, Rendezvous& rendezvous) override {
    if (replica == 0) group_ = new_gpu_group();
    rendezvous.meet();
    return join_gpu_group(device, {group_, replica, start_.replicas, start_.job.cluster.timeout_seconds});
  }

 private:
  const Start& start_;
  std::string group_;
};

}  // namespace

std::unique_ptr<TaskDevices> assigned_devices(const Start& start) {
  if (start.gpus.empty()) return std::make_unique<CpuDevices>(start);
  return std::make_unique<GpuDevices>(start);
}

}  // namespace congru
