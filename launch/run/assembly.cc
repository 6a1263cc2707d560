#include "launch/run/assembly.h"

#include "comm/remote_parameters.h"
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

}  // namespace

void Assembly::receive(TaskId from, Message message) {
  const bool for_shard = replicas_[0].server && !std::holds_alternative<Compute>(message);
  if (!for_shard) {
    if (worker_) worker_->receive(from, std::move(message));
  } else if (std::holds_alternative<Apply>(message)) {
    threads_->run([&](Index rank) { replicas_[rank].server->receive(from, message); });
  } else {
    replicas_[0].server->receive(from, std::move(message));
  }
}

void Assembly::build(const Equip& equip) {
  threads_.emplace(replica_names(start_));
  replicas_.resize(start_.replicas);
  const std::unique_ptr<Equipment> equipment = equip(start_);
  threads_->run([&](Index rank) { open_device(rank, *equipment); });
  threads_->run([&](Index rank) { fill_device(rank); });

  if (id_.role == RoleKind::kWorker) {
    std::vector<Replicas::Member> members;
    for (const Replica& one : replicas_)
      members.push_back({one.link.get(), one.model.get(), one.parameters.get()});
    if (members.size() > 1) together_.emplace(members, start_.blueprint, *threads_);
    worker_.emplace(start_, id_.rank, together_ ? *together_ : *members[0].model, *members[0].parameters,
                    outbox_);
  }
}

void Assembly::open_device(Index rank, Equipment& equipment) {
  Replica& replica = replicas_[rank];
  replica.device = equipment.open(rank);
  threads_->rendezvous().meet();
  if (!start_.gpus.empty()) {
    check_known_answers(*replica.device, start_.job.train.precision, start_.blueprint.workload.uses);
  }
  if (start_.replicas == 1) return;
  replica.collective = equipment.join(*replica.device, rank, threads_->rendezvous());
  replica.link = std::make_unique<Link>(rank, *replica.device, *replica.collective, threads_->rendezvous());
  check_all_reduce(*replica.device, *replica.link, rank, start_.replicas);
}

void Assembly::fill_device(Index rank) {
  const ClusterSpec& cluster = start_.job.cluster;
  Replica& replica = replicas_[rank];
  if (holds_shard(cluster, id_)) {
    replica.server =
        std::make_unique<Server>(*replica.device, layout_, start_, id_.rank, rank == 0 ? outbox_ : silence_);
  }
  if (id_.role != RoleKind::kWorker) return;
  if (Server* server = replica.server.get()) {
    replica.parameters = std::make_unique<LocalParameters>(
        server->shard(), start_.job, [server](const Slice& slice) { server->slice_added(slice); });
  } else if (rank == 0) {
    replica.parameters = std::make_unique<RemoteParameters>(*replica.device, layout_, start_, outbox_);
  }
  const Parts parts{*replica.device, start_.job, start_.blueprint};
  replica.model = start_.traffic_only
                      ? traffic_model(parts)
                      : kind_of(start_.job)->model(parts, start_.token_folder, {rank, start_.replicas});
}

}  // namespace congru
