#include "launch/run/task.h"

#include <algorithm>

#include "comm/remote_parameters.h"
#include "ops/devices.h"
#include "ops/error.h"
#include "server/local_parameters.h"
#include "worker/models/language.h"

namespace congru {

std::unique_ptr<Device> Task::assigned_device(const Start& start) {
  if (start.gpus.empty()) return open_cpu(static_cast<int>(start.threads));
  const GpuSurvey survey = find_gpus();
  const auto found = std::ranges::find(survey.gpus, start.gpus.front(), &Gpu::ordinal);
  if (found == survey.gpus.end()) throw Error("GPU {} is gone; {}", start.gpus.front(), survey.why_none);
  return open_gpu(*found);
}

Task::Task(TaskId id, Outbox& outbox, OpenDevice open_device)
    : id_(id), outbox_(outbox), open_device_(std::move(open_device)) {}

void Task::receive(TaskId from, Message message) {
  if (auto* start = std::get_if<Start>(&message)) {
    if (!device_) begin(std::move(*start));
  } else if (std::holds_alternative<Stop>(message)) {
    stopped_ = true;
  } else if (server_ && !std::holds_alternative<Compute>(message)) {
    server_->receive(from, std::move(message));
  } else if (worker_) {
    worker_->receive(from, std::move(message));
  }
}

void Task::begin(Start start) {
  start_ = std::move(start);
  const ClusterSpec& cluster = start_.job.cluster;
  device_ = open_device_(start_);
  layout_.emplace(start_.blueprint);
  if (id_ == holder_of_shard(cluster, id_.rank))
    server_.emplace(*device_, *layout_, start_, id_.rank, outbox_);
  if (id_.role == RoleKind::kWorker) {
    if (server_) {
      parameters_ = std::make_unique<LocalParameters>(
          server_->shard(), [this](const Slice& slice) { server_->slice_added(slice); });
    } else {
      parameters_ = std::make_unique<RemoteParameters>(*device_, *layout_, start_.shard_of_piece,
                                                       cluster.servers, outbox_);
    }
    model_ = make_language_model(*device_, start_.job, start_.blueprint, start_.token_folder);
    worker_.emplace(start_, id_.rank, *model_, *parameters_, outbox_);
  }
  outbox_.send(kScheduler, Ready{});
}

}  // namespace congru
