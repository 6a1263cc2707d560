#include "comm/client/gradient_sender.h"

#include <algorithm>
#include <cstring>

namespace congru {

GradientSender::GradientSender(Device& device, const Layout& layout, const Job& job, Outbox& outbox,
                               Index rank, Routings& routings)
    : device_(device),
      for_messages_(outbox.allocator_for(device)),
      layout_(layout),
      rank_(rank),
      routings_(routings),
      dense_(layout.parameter_count()),
      tables_(layout.parameter_count()),
      pushed_(layout.parameter_count()),
      pushes_(device, layout.shards(), first_server(), outbox) {
  for (ParameterId id = 0; id < layout.parameter_count(); ++id) {
    const ParameterSpec& spec = layout.parameter(id);
    const Rounding& rounding = roundings_.emplace_back(job, layout.model_info(), id);
    if (spec.by_rows()) {
      tables_[id] = std::make_unique<TableGradient>(TableGradient{{device, rounding, spec}});
      for (Index server = 0; server < layout.shards(); ++server)
        tables_[id]->has_part.push_back(layout.has_part_of(server, id));
    } else {
      dense_[id] = std::make_unique<DenseGradient>(
          DenseGradient{{device, for_messages_, rounding, {0, spec.size()}}, Dense(device)});
    }
  }
}

void GradientSender::begin(const Compute& compute) {
  compute_ = compute;
  pushed_.assign(pushed_.size(), false);
  if (compute.slice.index != compute.run.first) return;
  const SumScope sum{compute.slice.step, {0, compute.slices}};
  for (ParameterId id = 0; id < layout_.parameter_count(); ++id)
    dense_[id] ? dense_[id]->sum.begin(sum) : tables_[id]->sum.begin(sum);
}

Matrix GradientSender::gradient(ParameterId parameter) {
  const ParameterSpec& spec = layout_.parameter(parameter);
  return {dense_[parameter]->sum.room().data, spec.rows(), spec.cols()};
}

void GradientSender::send_pieces(const Pushes::Node& node, ParameterId parameter, const Dense* values,
                                 PieceValues::Timing timing) {
  const Range pieces = layout_.pieces_of(parameter);
  // Neighbouring pieces are on different servers, and each worker begins with another.
  const Index offset = first_server() % pieces.count;
  const Dense none(device_);
  for (Index turn = 0; turn < pieces.count; ++turn) {
    const PieceId id = pieces.first + (offset + turn) % pieces.count;
    const Piece& piece = layout_.piece(id);
    pushes_.add(node, piece.shard, PieceValues{id, {}, timing}, roundings_[parameter].wire(),
                values != nullptr ? *values : none,
                values != nullptr ? ConstMatrix{values->data() + piece.first, 1, piece.cols} : ConstMatrix{});
  }
}

bool GradientSender::send_ahead(ParameterId parameter, const float* values) {
  DenseGradient& own = *dense_[parameter];
  if (!slice_is_alone() || own.misses >= kMostMisses) return false;
  if (std::exchange(own.is_sent_ahead, true)) return true;
  own.ahead.abandon_if_shared();
  const Matrix copy = own.ahead.resize(1, layout_.parameter(parameter).size());
  std::copy_n(values, copy.cols, copy.data);
  roundings_[parameter].round_dense(device_, compute_.slice.step, own_slice().slices, 0, copy);
  send_pieces(own_slice(), parameter, &own.ahead, PieceValues::kAhead);
  return true;
}

void GradientSender::push(ParameterId parameter) {
  if (layout_.parameter(parameter).frozen) return;
  pushed_[parameter] = true;
  dense_[parameter]->sum.add_from_room(compute_.slice.index);
  end_dense(parameter);
}

void GradientSender::end_dense(ParameterId parameter) {
  if (!ends_run()) return;
  DenseGradient& own = *dense_[parameter];
  for (std::size_t place = 0; place < own.sum.nodes().size(); ++place) {
    const auto [slices, has_values] = own.sum.nodes()[place];
    const Dense* const values = has_values ? &own.sum.values(place) : nullptr;
    bool matches = false;
    if (std::exchange(own.is_sent_ahead, false)) {
      matches = values != nullptr &&
                std::memcmp(values->data(), own.ahead.data(), values->cols() * kFloatBytes) == 0;
      own.misses = matches ? 0 : own.misses + 1;
      if (own.misses == kMostMisses) own.ahead = Dense(device_);
    }
    send_pieces({compute_, slices, place}, parameter, matches ? nullptr : values,
                matches ? PieceValues::kAsSentAhead : PieceValues::kFinal);
  }
  own.sum.begin({});
}

void GradientSender::push(ParameterId table, Ids ids, ConstMatrix values) {
  if (layout_.parameter(table).frozen) return;
  pushed_[table] = true;
  if (slice_is_alone()) return send_rows(own_slice(), table, {ids, values});
  RowTreeSum& sum = tables_[table]->sum;
  sum.add_slice(compute_.slice.index, ids, values);
  for (std::size_t place = 0; ends_run() && place < sum.node_count(); ++place)
    send_rows({compute_, sum.slices(place), place}, table, sum.rows(place));
}

void GradientSender::send_rows(const Pushes::Node& node, ParameterId table, const RowTreeSum::Rows& rows) {
  TableGradient& own = *tables_[table];
  const std::shared_ptr<const RowRouting> routing = routings_.of(table, rows.ids);
  while (own.regrouped.size() <= node.place) own.regrouped.emplace_back(device_, for_messages_);
  Dense& regrouped = own.regrouped[node.place];
  regrouped.room_for(0, 0);
  regrouped.abandon_if_shared();
  regrouped.grow_for(rows.values.size());
  const Matrix values = regrouped.resize(rows.values.rows, layout_.parameter(table).cols());
  routing->keeps_order() ? device_.copy(rows.values, values, Write::kAssign)
                         : device_.gather_rows(rows.values, routing->order(), values);
  // A run's sum has rounded its nodes.
  if (slice_is_alone())
    roundings_[table].round_rows(device_, compute_.slice.step, node.slices, routing->regrouped_ids(), values);

  const Index each = rows_each_part(values.cols);
  for (Index turn = 0; turn < layout_.shards(); ++turn) {
    const Index server = (first_server() + turn) % layout_.shards();
    const Range all = routing->range_of(server);
    // No rows still make one part.
    const Index parts = own.has_part[server] ? std::max<Index>(1, divide_up(all.count, each)) : 0;
    for (Index part = 0; part < parts; ++part) {
      const Range range = chunk(all.end(), all.first + part * each, each);
      const Ids ids = routing->regrouped_ids().subspan(range.first, range.count);
      RowValues message{{table, {ids.begin(), ids.end()}}, {}, part, part + 1 == parts};
      for (Index at = range.first; at < range.end() && !rows.counts.empty(); ++at)
        message.counts.push_back(rows.counts[routing->place_of(at)]);
      pushes_.add(node, server, std::move(message), roundings_[table].wire(), regrouped,
                  values.row_range(range));
    }
  }
}

void GradientSender::end_slice() {
  for (ParameterId id = 0; id < layout_.parameter_count(); ++id) {
    if (pushed_[id] || layout_.parameter(id).frozen) continue;
    if (tables_[id]) {
      push(id, {}, {nullptr, 0, layout_.parameter(id).cols()});
    } else {
      dense_[id]->sum.add(own_slice().slices, nullptr);
      end_dense(id);
    }
  }
  pushed_.assign(pushed_.size(), false);
  pushes_.finish();
}

}  // namespace congru
