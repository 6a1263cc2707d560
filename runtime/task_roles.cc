#include "runtime/task_roles.h"

#include "base/wording.h"
#include "comm/client/remote_parameters.h"
#include "ops/known_answers.h"
#include "server/local_parameters.h"
#include "worker/traffic.h"

namespace congru {
namespace {

std::vector<std::string> replica_names(const Start& start) {
  std::vector<std::string> names(start.replicas);
  for (Index rank = 0; rank < start.replicas; ++rank) {
    if (start.replicas > 1) names[rank] = fmt::format("replica {}", rank);
    if (!start.gpus.empty()) names[rank] = fmt::format("cuda:{}", start.gpus.at(rank));
  }
  return names;
}

// Turns an Error of NCCL's into one that names the GPUs and says what to try.
template <class Action>
void with_advice(const std::vector<Index>& gpus, const char* problem, const char* advice,
                 const Action& action) {
  try {
    action();
  } catch (const Abandoned&) {
    throw;
  } catch (const Error& error) {
    if (gpus.empty()) throw;
    std::vector<std::string> ordinals;
    for (const Index gpu : gpus) ordinals.push_back(std::to_string(gpu));
    throw Error("the check at start failed: GPUs {} {}: {}. {}; or train on one GPU, with --gpus {}",
                listed(ordinals), problem, error.what(), advice, gpus.front());
  }
}

// ReplicaThreads names the GPU in what a replica throws. This is for what the first one does outside of it.
template <class Action>
auto naming_the_gpu(const Start& start, const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    if (start.gpus.empty() || std::string_view(error.what()).starts_with("cuda:")) throw;
    throw Error("cuda:{}: {}", start.gpus.front(), error.what());
  }
}

}  // namespace

void TaskRoles::receive(TaskId from, Message message) {
  const bool for_shard = replicas_[0].server && !std::holds_alternative<Compute>(message);
  if (!for_shard) {
    if (worker_) naming_the_gpu(start_, [&] { worker_->receive(from, std::move(message)); });
  } else if (std::holds_alternative<Apply>(message)) {
    threads_->run([&](Index rank) { replicas_[rank].server->receive(from, message); });
  } else if (std::holds_alternative<ApplyWhenSummed>(message)) {
    for (Replica& replica : replicas_) replica.server->receive(from, message);
  } else {
    naming_the_gpu(start_, [&] { replicas_[0].server->receive(from, std::move(message)); });
  }
}

bool TaskRoles::work() {
  if (replicas_[0].server && replicas_[0].server->work()) return true;
  return worker_ && naming_the_gpu(start_, [&] { return worker_->work(); });
}

UnsavedWeights TaskRoles::weights_missing_for(const Start& next) {
  const SavedFiles& files = next.checkpoint_files;
  // Another number of shards has other pieces.
  if (files.empty() || next.job.cluster.shards() != layout_.shards() || replicas_.empty() ||
      !replicas_[0].server)
    return {};
  return unsaved_weights(replicas_[0].server->shard(), files, next.loading);
}

void TaskRoles::build(UnsavedWeights unsaved) {
  unsaved_ = std::move(unsaved);
  threads_.emplace(replica_names(start_));
  replicas_.resize(start_.replicas);
  notes_.resize(start_.replicas);
  const std::unique_ptr<TaskDevices> devices = assigned_devices(start_);
  threads_->run([&](Index rank) { open_device(rank, *devices); });
  if (start_.replicas > 1) threads_->run([&](Index rank) { connect_device(rank, *devices); });
  threads_->run([&](Index rank) { fill_device(rank); });
  unsaved_ = {};

  if (id_.role == RoleKind::kWorker) {
    std::vector<Replicas::Member> members;
    for (const Replica& one : replicas_)
      members.push_back({one.link.get(), one.model.get(), one.parameters.get()});
    if (members.size() > 1) together_.emplace(members, start_.model_info, *threads_);
    worker_.emplace(start_, id_.rank, together_ ? *together_ : *members[0].model, *members[0].parameters,
                    outbox_);
  }
}

void TaskRoles::open_device(Index rank, TaskDevices& devices) {
  Replica& replica = replicas_[rank];
  replica.device = devices.open(rank);
  const bool is_plain_cpu = id_.role != RoleKind::kWorker || start_.job.train.precision == Precision::kFp32;
  if (start_.gpus.empty() && is_plain_cpu) return;
  const Workload& work = start_.model_info.workload;
  const ClusterSpec& cluster = start_.job.cluster;
  notes_[rank] = check_known_answers(*replica.device, start_.job.train.precision, work.uses, work.grus,
                                     {cluster.cuda_graphs, cluster.persistent_gru});
}

void TaskRoles::connect_device(Index rank, TaskDevices& devices) {
  Replica& replica = replicas_[rank];
  with_advice(start_.gpus, "cannot be connected",
              "NCCL needs a network interface, and room in /dev/shm, which a container gets from --shm-size",
              [&] { replica.collective = devices.join(*replica.device, rank, threads_->rendezvous()); });
  replica.link = std::make_unique<Link>(rank, *replica.device, *replica.collective, threads_->rendezvous());
  if (start_.gpus.empty()) return;
  with_advice(start_.gpus, "cannot exchange values",
              "Set NCCL_P2P_DISABLE=1 to avoid their direct links, which the host's IOMMU or PCIe ACS "
              "settings can break",
              [&] { check_collective(*replica.device, *replica.link, rank, start_.replicas); });
}

void TaskRoles::fill_device(Index rank) {
  const ClusterSpec& cluster = start_.job.cluster;
  Replica& replica = replicas_[rank];
  if (holds_shard(cluster, id_)) {
    replica.server = std::make_unique<Server>(*replica.device, layout_, start_, id_.rank,
                                              rank == 0 ? outbox_ : discarded_, unsaved_);
  }
  if (id_.role != RoleKind::kWorker) return;
  if (Server* server = replica.server.get()) {
    replica.parameters = std::make_unique<LocalParameters>(
        server->shard(), start_.job,
        [server](const Slice& slice, Index tokens) { server->slice_added(slice, tokens); });
  } else if (rank == 0) {
    replica.parameters =
        std::make_unique<RemoteParameters>(*replica.device, layout_, start_, outbox_, id_.rank);
  }
  const Parts parts{*replica.device, start_.job, start_.model_info};
  replica.model = start_.traffic_only
                      ? start_.measures_links ? link_traffic_model(parts) : traffic_model(parts)
                      : kind_of(start_.job)->model(parts, start_.token_folder, {rank, start_.replicas});
}

}  // namespace congru
