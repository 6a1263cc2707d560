#include "library/rank_parameters.h"

#include <map>
#include <numeric>

#include "ops/devices.h"

namespace congru {
namespace {

Payload payload_of(std::vector<float> values) {
  const auto owner = std::make_shared<const std::vector<float>>(std::move(values));
  return {owner, std::as_bytes(std::span(*owner))};
}

}  // namespace

RankParameters::RankParameters(Start start, Outbox& outbox, Index rank)
    : start_(std::move(start)),
      outbox_(outbox),
      layout_(start_.model_info, start_.job.cluster.shards()),
      cpu_(open_cpu(1)),
      routings_(layout_),
      pulls_(*cpu_, layout_, start_.job, outbox, rank, routings_, true),
      sender_(*cpu_, layout_, start_.job, outbox, rank, routings_) {
  for (const ParameterSpec& spec : start_.model_info.parameters)
    sums_.push_back({{*cpu_, spec.rows(), spec.cols()}});
}

void RankParameters::assign(ParameterId parameter, std::optional<Ids> rows, const float* values,
                            const Assign& like) {
  if (layout_.parameter(parameter).by_rows()) return assign_rows(parameter, rows, values, like);
  const Range pieces = layout_.pieces_of(parameter);
  for (PieceId id = pieces.first; id < pieces.end(); ++id) {
    const Piece& piece = layout_.piece(id);
    const float* const own = values + piece.first;
    outbox_.send(server_id(piece.shard),
                 Assign{id, payload_of({own, own + piece.cols}), {}, true, like.slot, like.edit});
  }
}

void RankParameters::assign_rows(ParameterId table, std::optional<Ids> rows, const float* values,
                                 const Assign& like) {
  const ParameterSpec& spec = layout_.parameter(table);
  struct Part {
    PieceId piece = 0;
    std::vector<Index> ids;
    std::vector<float> values;
  };
  std::map<Index, Part> parts;  // By server.
  const Range pieces = layout_.pieces_of(table);
  for (PieceId piece = pieces.first; piece < pieces.end(); ++piece)
    parts.try_emplace(layout_.piece(piece).shard, Part{piece});
  const auto send = [&](Index server, Part& part, bool last) {
    outbox_.send(server_id(server), Assign{part.piece, payload_of(std::exchange(part.values, {})),
                                           std::exchange(part.ids, {}), last, like.slot, like.edit});
  };
  for (Index at = 0; at < (rows ? std::ssize(*rows) : spec.rows()); ++at) {
    const Index id = rows ? (*rows)[at] : at;
    const Index server = layout_.shard_of_row(table, id);
    Part& part = parts.at(server);
    part.ids.push_back(id);
    part.values.insert(part.values.end(), values + at * spec.cols(), values + (at + 1) * spec.cols());
    if (std::ssize(part.ids) == rows_each_part(spec.cols())) send(server, part, false);
  }
  for (auto& [server, part] : parts) send(server, part, true);
}

void RankParameters::add_rows(Sum& sum, Ids ids, const float* values) {
  const Matrix room = sum.rows.append(ids);
  std::copy_n(values, room.size(), room.data);
}

void RankParameters::copy_borrowed(Sum& sum) {
  if (const auto rows = std::exchange(sum.borrowed, std::nullopt))
    add_rows(sum, rows->ids, rows->values.data);
}

void RankParameters::add(ParameterId parameter, std::optional<Ids> rows, const float* values, bool last) {
  const ParameterSpec& spec = layout_.parameter(parameter);
  const Index size = rows ? std::ssize(*rows) * spec.cols() : spec.size();
  Sum& sum = sums_[parameter];
  sum.has_gradient = true;
  if (size == 0) return;
  const bool first = !std::exchange(sum.has_values, true);
  if (spec.by_rows()) {
    if (first && last && rows && ascend(*rows)) {
      sum.borrowed = {*rows, {values, std::ssize(*rows), spec.cols()}};
      return;
    }
    every_row_.resize(rows ? 0 : spec.rows());
    std::iota(every_row_.begin(), every_row_.end(), 0);
    copy_borrowed(sum);
    return add_rows(sum, rows.value_or(every_row_), values);
  }
  const Matrix dense = sum.dense = sender_.gradient(parameter);
  if (!rows)
    return cpu_->copy({values, 1, size}, {dense.data, 1, size}, first ? Write::kAssign : Write::kAdd);
  if (first) cpu_->zero({dense.data, 1, dense.size()});
  for (const Index row : *rows) {
    cpu_->copy({values, 1, dense.cols}, dense.row_range({row, 1}), Write::kAdd);
    values += dense.cols;
  }
}

void RankParameters::drop_pushes() {
  for (Sum& sum : sums_) {
    sum.has_gradient = sum.has_values = false;
    sum.borrowed.reset();
    sum.rows.clear();
  }
}

std::vector<ParameterId> RankParameters::left_out() const {
  std::vector<ParameterId> ids;
  for (ParameterId id = 0; id < layout_.parameter_count(); ++id) {
    if (!sums_[id].has_gradient) ids.push_back(id);
  }
  return ids;
}

void RankParameters::send_pushes(float weight) {
  const auto weigh = [&](Matrix values) {
    if (weight == 1) return;
    for (float& value : std::span(values.data, values.size())) value *= weight;
  };
  for (ParameterId id = 0; id < layout_.parameter_count(); ++id) {
    Sum& sum = sums_[id];
    if (!sum.has_values) continue;
    if (!layout_.parameter(id).by_rows()) {
      weigh(sum.dense);
      sender_.push(id);
    } else if (sum.borrowed && weight == 1) {
      sender_.push(id, sum.borrowed->ids, sum.borrowed->values);
    } else {
      copy_borrowed(sum);
      sum.rows.merge();
      weigh(sum.rows.values());
      sender_.push(id, sum.rows.ids(), sum.rows.values());
    }
  }
  sender_.end_slice();
  drop_pushes();
}

}  // namespace congru
