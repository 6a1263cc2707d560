#include "scheduler/placement/memory.h"

#include <algorithm>
#include <bit>

#include "base/wording.h"
#include "ops/device.h"
#include "ops/padding.h"

namespace congru {
namespace {

constexpr Index kMebibyte = 1 << 20;
// Code, stacks, buffers for files and sockets, and the unused ends of huge pages.
constexpr Index kProcessBytes = 48 * kMebibyte;
// A context and NVIDIA's libraries. These three have not been measured.
constexpr Index kCudaProcessBytes = 1024 * kMebibyte;
constexpr Index kCudaHostBytesEach = 256 * kMebibyte;
constexpr Index kCudaDeviceBytes = 1024 * kMebibyte;
// The 35 bytes of a hash map's entry, and 4 with which a save sorts it.
constexpr Index kFloatsToFindAnId = 10;

// The most gradients that adding so many slices in a tree holds, beside the first.
Index partial_sums(Index slices) {
  return static_cast<Index>(std::bit_width<std::uint64_t>(std::max<Index>(1, slices))) - 1;
}

}  // namespace

MemoryModel::MemoryModel(const Job& job, const Layout& layout)
    : job_(job), work_(layout.model_info().workload), shares_(job.cluster.shards()) {
  for (PieceId id = 0; id < layout.piece_count(); ++id) {
    const Piece& piece = layout.piece(id);
    const ParameterSpec& spec = layout.parameter(piece);
    const int moments = spec.rule_or(job.train.optimizer).optimizer.moments();
    const Index state = moments * (spec.by_rows() ? spec.moment_cols() : piece.cols);
    for (Share* share : {&shares_[piece.shard], &all_}) {
      (spec.by_rows() ? share->tables : share->dense) += piece.size();
      share->most_moments = std::max(share->most_moments, moments);
      if (!spec.by_rows()) {
        share->state += spec.frozen ? 0 : piece.rows * state;
        continue;
      }
      const Index rows = spec.any_id
                             ? divide_up(spec.any_id->max_rows, layout.pieces_of(piece.parameter).count)
                             : piece.rows;
      const Index values = spec.slot_words(kWeightSlot) + (spec.trained() ? state : 0);
      const Index to_find =
          !spec.any_id ? 0 : kFloatsToFindAnId + (spec.any_id->min_count > 1 ? 1 + kFloatsToFindAnId : 0);
      share->stored += rows * (values + to_find);
      share->indexes += rows * (1 + to_find);
      share->on_disk += rows * values;
      share->is_unbounded |= spec.any_id && spec.any_id->max_rows == 0;
      share->has_bf16 |= spec.is_bf16;
    }
  }
  for (const ParameterSpec& spec : layout.model_info().parameters)
    starting_values_ += std::ssize(spec.values);
}

Index MemoryModel::length() const { return work_.longest.value_or(job_.train.length); }

Index MemoryModel::slice_tokens() const { return divide_up(job_.train.batch, job_.train.slices) * length(); }

Index MemoryModel::rows_of(Index tokens) const {
  return tokens * work_.row_floats.each_token + work_.row_floats.fixed;
}

Index MemoryModel::table_floats(const Share& share) const {
  const std::optional<Index> limit = job_.cluster.tables.memory;
  if (!limit) return share.stored;
  return share.is_unbounded ? *limit / kFloatBytes : std::min(share.stored, *limit / kFloatBytes);
}

// Weights and optimizer state, the dense sum, and every slice's rows before and after they are merged.
Index MemoryModel::shard_floats(const Share& share) const {
  const Index rows = job_.train.slices * std::min(rows_of(slice_tokens()), share.tables);
  return share.dense + share.state + table_floats(share) + share.dense + 2 * rows;
}

Index MemoryModel::scheduler() const {
  // Each task's first message carries the starting values.
  const Index copies = 2 + job_.cluster.workers + job_.cluster.servers;
  return kProcessBytes + work_.scan_bytes + copies * starting_values_ * kFloatBytes;
}

Index MemoryModel::server(Index shard) const {
  const Share& share = shares_[shard];
  // Two snapshots of the weights, and the slices that may arrive at once or be held back.
  const Index slices =
      job_.train.staleness > 0 ? job_.train.slices : std::min(job_.train.slices, 2 * job_.cluster.workers);
  const Index messages = (2 + slices + partial_sums(job_.train.slices / 2)) *
                         (share.dense + std::min(rows_of(slice_tokens()), share.tables));
  return kProcessBytes + (shard_floats(share) + messages + 3 * starting_values_) * kFloatBytes;
}

Index MemoryModel::replica(Backend backend, Index replicas) const {
  const bool gpu = backend == Backend::kCuda;
  const Padding padding = gpu && !work_.grus.full_lanes ? Padding::kToFewSizes : Padding::kToLongest;
  const Index tokens = divide_up(slice_tokens() / length(), replicas) * padded_size(length(), padding);
  const Index output_weights = work_.classes * std::max(job_.model.hidden, job_.model.embedding);
  const Index budget = gpu ? gpu_logit_budget(output_weights) : kCpuLogitBudget;
  const Index chunk_tokens = std::max(kFewestChunkTokens, budget / std::max<Index>(1, work_.classes));
  const Index logits = padded_size(std::min(tokens, chunk_tokens), padding) * work_.classes;
  const Index activations = tokens * work_.activation_floats.each_token + work_.activation_floats.fixed;
  Index floats = activations + logits + work_.evaluation_floats;
  // Every replica's rows, gathered and merged.
  if (replicas > 1) floats += 3 * (rows_of(slice_tokens()) + replicas * work_.row_floats.fixed);
  if (job_.cluster.servers == 0) {
    floats +=
        shard_floats(all_) +
        (partial_sums(job_.train.slices) + (job_.cluster.weights_wire == Wire::kFp32 ? 0 : 1)) * all_.dense;
  } else {
    const Index run = divide_up(job_.train.slices, job_.cluster.workers);
    // A run that does not begin at a large node of the tree has partial sums at both ends.
    const Index ends = std::has_single_bit<std::uint64_t>(run) && job_.train.slices % run == 0 ? 1 : 2;
    floats += (2 + ends * partial_sums(run)) * all_.dense +
              2 * (run > 1 ? 1 + run : 1) * std::min(rows_of(slice_tokens()), all_.tables);
  }
  // A GPU's products take padded copies of their factors and results, and cuDNN its own of the weights.
  if (gpu) floats += activations / 2 + 2 * (output_weights + work_.gru_floats);
  if (gpu && job_.train.precision != Precision::kFp32) floats += std::min(work_.evaluation_floats, budget);
  // The partial sums of the output bias's gradient.
  if (gpu) floats += std::min(logits / 4, std::max<Index>(1 << 22, 256 * work_.classes));
  // The logits' gradient and the weights are copied, at half their size.
  if (job_.train.precision == Precision::kBf16) floats += (logits + (gpu ? 0 : output_weights)) / 2;
  return floats * kFloatBytes + (gpu ? kCudaDeviceBytes : 0);
}

Index MemoryModel::worker(Backend backend, Index replicas) const {
  // The check at start runs the GRU on the CPU too, with its weights, their gradient and a packed copy.
  const Index each_gpu = std::max(kCudaHostBytesEach, 3 * work_.gru_floats * kFloatBytes);
  const Index devices = backend == Backend::kCpu ? replicas * replica(backend, replicas)
                                                 : kCudaProcessBytes + replicas * each_gpu;
  const Index own = devices + replicas * work_.host_bytes;
  if (job_.cluster.servers == 0) return scheduler() + own;
  const Index messages = 2 * (all_.dense + rows_of(slice_tokens())) + 3 * starting_values_;
  return kProcessBytes + own + messages * kFloatBytes;
}

// The store's copies of the dense weights and their gradient, and the program's own.
Index MemoryModel::rank() const { return kProcessBytes + 4 * all_.dense * kFloatBytes; }

// The first update changes every dense weight, but only a few of a large table's rows.
Index MemoryModel::save(Index shard, bool on_gpu) const {
  constexpr Index kSmallTableBytes = 64 * kMebibyte;
  constexpr Index kUnboundedTableBytes = 512 * kMebibyte;
  const Index each_weight = (1 + shares_[shard].most_moments) * kFloatBytes;
  const Index dense = shares_[shard].dense * each_weight;
  const Index tables = shares_[shard].stored * kFloatBytes;
  if (on_gpu) return dense + tables;
  // A copied row takes more than its values.
  if (const std::optional<Index> limit = job_.cluster.tables.memory)
    return dense + (shares_[shard].is_unbounded || shares_[shard].stored > 0 ? *limit / 16 : 0);
  const Index least =
      shares_[shard].is_unbounded ? kUnboundedTableBytes : std::min(2 * tables, kSmallTableBytes);
  return dense + std::max(least, tables / 8);
}

std::optional<Problem> MemoryModel::problem_with_tables(const Plan& plan) const {
  const TableLimits& limits = job_.cluster.tables;
  const bool spills = !limits.spill_folder.empty();
  if (spills && !limits.memory)
    return Problem{"cluster.spill_folder is set, but nothing says which rows go there.",
                   "set cluster.table_memory"};
  if (job_.cluster.servers == 0 && plan.backend == Backend::kCuda && (limits.memory || all_.has_bf16))
    return Problem{fmt::format("{} is for tables on a CPU, but without servers they are on the GPU.",
                               all_.has_bf16 ? "model.storage" : "cluster.table_memory"),
                   "set cluster.servers = 1"};
  std::vector<Index> on_disk(plan.hosts.size());
  for (const PlacedTask& task : plan.tasks) {
    if (!limits.memory || !holds_shard(job_.cluster, task.id)) continue;
    const Share& share = shares_[task.id.rank];
    const Host& host = plan.hosts[task.host];
    if (!host.spill_problem.empty())
      return Problem{
          fmt::format("Host {} cannot use cluster.spill_folder: {}.", host.name, host.spill_problem),
          "name a folder that each server's host can write"};
    if (share.stored * kFloatBytes <= *limits.memory && !(spills && share.is_unbounded)) continue;
    if (!spills)
      return Problem{
          fmt::format("The tables of {} take up to {}, but cluster.table_memory is {}.", task.id.name(),
                      in_units(share.stored * kFloatBytes), in_units(*limits.memory)),
          "raise that; or set cluster.spill_folder; or add servers; or keep the tables in bf16"};
    if (share.indexes * kFloatBytes > limits.memory_for_indexes())
      return Problem{
          fmt::format("{} needs {} just to find its rows, which leaves too little of cluster.table_memory.",
                      task.id.name(), in_units(share.indexes * kFloatBytes)),
          "raise that; or add servers"};
    on_disk[task.host] += share.on_disk * kFloatBytes * (job_.cluster.servers == 0 ? plan.replicas : 1);
    if (const Index room = host.spill_bytes.value_or(on_disk[task.host]); on_disk[task.host] > room)
      return Problem{
          fmt::format("The tables need at least {} in cluster.spill_folder on host {}, which has {} free.",
                      in_units(on_disk[task.host]), host.name, in_units(room)),
          "free some of that disk; or name another folder; or add servers on other hosts"};
  }
  return std::nullopt;
}

void add_memory_for_saves(const MemoryModel& memory, const ClusterSpec& cluster, Plan& plan) {
  // The scheduler may be on any host.
  std::vector<Index> used(plan.hosts.size(), cluster.servers > 0 ? plan.scheduler_bytes : 0);
  std::vector<Index> shards(plan.hosts.size());
  for (const PlacedTask& task : plan.tasks) {
    used[task.host] += task.bytes;
    shards[task.host] += holds_shard(cluster, task.id) ? 1 : 0;
  }
  for (PlacedTask& task : plan.tasks) {
    if (!holds_shard(cluster, task.id)) continue;
    task.save_bytes = memory.save(task.id.rank, !task.gpus.empty());
    if (const std::optional<Index> all = plan.hosts[task.host].memory_bytes)
      task.save_bytes =
          std::clamp<Index>((*all - used[task.host]) / 2 / shards[task.host], 0, task.save_bytes);
    task.bytes += task.save_bytes;
  }
  if (cluster.servers == 0) plan.scheduler_bytes = plan.tasks.front().bytes;
}

}  // namespace congru
