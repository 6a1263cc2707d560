#include "library/rank_parameters.h"

#include <map>
#include <numeric>

#include "ops/devices.h"

namespace congru {

RankParameters::RankParameters(Start start, Outbox& outbox, Index rank)
    : start_(std::move(start)),
      outbox_(outbox),
      layout_(start_.model_info, start_.job.cluster.shards()),
      cpu_(open_cpu(1)),
      remote_(*cpu_, layout_, start_, outbox, rank),
      dense_sums_(layout_.parameter_count()),
      kept_rows_(layout_.parameter_count()),
      pushed_(layout_.parameter_count()),
      has_gradient_(pushed_) {
  for (const ParameterSpec& spec : start_.model_info.parameters)
    row_sums_.emplace_back(*cpu_, spec.rows(), spec.cols());
}

void RankParameters::assign(ParameterId parameter, const std::shared_ptr<const std::vector<float>>& values,
                            const Assign& like) {
  if (const ParameterSpec& spec = layout_.parameter(parameter); spec.by_rows()) {
    every_row_.resize(spec.rows());
    std::iota(every_row_.begin(), every_row_.end(), 0);
    return assign_rows(parameter, every_row_, values->data(), like);
  }
  const Range pieces = layout_.pieces_of(parameter);
  for (PieceId id = pieces.first; id < pieces.end(); ++id) {
    const Piece& piece = layout_.piece(id);
    const Payload payload{values, std::as_bytes(std::span(*values).subspan(piece.first, piece.cols))};
    outbox_.send(server_id(piece.shard), Assign{id, 0, payload, {}, true, like.slot, like.edit});
  }
}

void RankParameters::assign_rows(ParameterId table, Ids ids, const float* values, const Assign& like) {
  const Index cols = layout_.parameter(table).cols();
  struct Part {
    Assign message;
    std::shared_ptr<std::vector<float>> values = std::make_shared<std::vector<float>>();
  };
  std::map<Index, Part> parts;  // By server.
  const Range pieces = layout_.pieces_of(table);
  for (PieceId piece = pieces.first; piece < pieces.end(); ++piece)
    parts.try_emplace(layout_.piece(piece).shard, Part{{piece}});
  const auto send = [&](Index server, Part& part, bool last) {
    const Assign next{part.message.piece};
    part.message.last = last;
    part.message.slot = like.slot;
    part.message.edit = like.edit;
    part.message.values = {part.values, std::as_bytes(std::span(*part.values))};
    outbox_.send(server_id(server), std::exchange(part, {next}).message);
  };
  for (const Index id : ids) {
    const Index server = layout_.shard_of_row(table, id);
    Part& part = parts.at(server);
    part.message.ids.push_back(id);
    part.values->insert(part.values->end(), values, values + cols);
    values += cols;
    if (std::ssize(part.message.ids) == rows_each_part(cols)) send(server, part, false);
  }
  for (auto& [server, part] : parts) send(server, part, true);
}

void RankParameters::read_dense(ParameterId parameter, std::optional<Ids> rows, Matrix out) {
  const ConstMatrix weights = remote_.dense(parameter);
  if (rows) return cpu_->gather_rows(weights, *rows, out);
  std::copy_n(weights.data, weights.size(), out.data);
}

void RankParameters::add_rows(ParameterId table, Ids ids, ConstMatrix values, bool first) {
  RowSparse& sum = row_sums_[table];
  if (first) {
    sum.clear();
    kept_rows_[table] = remote_.sender().slice_is_alone() && ascend(ids)
                            ? remote_.sender().keep_rows(table, ids, values)
                            : Matrix{};
    if (!kept_rows_[table].empty()) return;
  }
  if (!std::exchange(kept_rows_[table], {}).empty()) remote_.sender().append_kept_rows(table, sum);
  std::copy_n(values.data, values.size(), sum.append(ids).data);
}

void RankParameters::add(ParameterId parameter, std::optional<Ids> rows, const float* values) {
  const ParameterSpec& spec = layout_.parameter(parameter);
  const Index size = rows ? std::ssize(*rows) * spec.cols() : spec.size();
  has_gradient_[parameter] = true;
  if (size == 0) return;
  const bool first = !pushed_[parameter];
  pushed_[parameter] = true;
  if (spec.by_rows()) {
    every_row_.resize(rows ? 0 : spec.rows());
    std::iota(every_row_.begin(), every_row_.end(), 0);
    const Ids ids = rows.value_or(every_row_);
    return add_rows(parameter, ids, {values, std::ssize(ids), spec.cols()}, first);
  }
  const Matrix sum = dense_sums_[parameter] = remote_.gradient(parameter);
  if (!rows) return cpu_->copy({values, 1, size}, {sum.data, 1, size}, first ? Write::kAssign : Write::kAdd);
  if (first) cpu_->zero({sum.data, 1, sum.size()});
  for (const Index row : *rows) {
    cpu_->copy({values, 1, sum.cols}, sum.row_range({row, 1}), Write::kAdd);
    values += sum.cols;
  }
}

void RankParameters::drop_pushes() {
  pushed_.assign(pushed_.size(), false);
  has_gradient_ = pushed_;
}

std::vector<ParameterId> RankParameters::left_out() const {
  std::vector<ParameterId> ids;
  for (ParameterId id = 0; id < layout_.parameter_count(); ++id) {
    if (!has_gradient_[id]) ids.push_back(id);
  }
  return ids;
}

void RankParameters::send_pushes(float weight) {
  const auto weigh = [&](Matrix sum) {
    if (weight == 1) return;
    for (float& value : std::span(sum.data, sum.size())) value *= weight;
  };
  for (ParameterId id = 0; id < layout_.parameter_count(); ++id) {
    if (!pushed_[id]) {
      remote_.sender().push_nothing(id);
    } else if (!kept_rows_[id].empty()) {
      weigh(kept_rows_[id]);
      remote_.sender().push_kept_rows(id);
    } else if (layout_.parameter(id).by_rows()) {
      row_sums_[id].merge();
      weigh(row_sums_[id].values());
      remote_.push(id, row_sums_[id]);
    } else {
      weigh(dense_sums_[id]);
      remote_.push(id);
    }
  }
  drop_pushes();
}

}  // namespace congru
