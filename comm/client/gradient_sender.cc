#include "comm/client/gradient_sender.h"

#include <algorithm>
#include <cstring>

namespace congru {

GradientSender::GradientSender(Device& device, const Layout& layout, const Job& job, Outbox& outbox,
                               Index rank)
    : device_(device),
      layout_(layout),
      rank_(rank),
      dense_(layout.parameter_count()),
      tables_(layout.parameter_count()),
      pushes_(device, layout.shards(), first_server(), outbox) {
  for (ParameterId id = 0; id < layout.parameter_count(); ++id) {
    const ParameterSpec& spec = layout.parameter(id);
    const Rounding& rounding = roundings_.emplace_back(job, layout.model_info(), id);
    if (spec.by_rows()) {
      tables_[id] = std::make_unique<TableGradient>(TableGradient{{device, rounding, spec}});
    } else {
      dense_[id] =
          std::make_unique<DenseGradient>(DenseGradient{{device, rounding, {0, spec.size()}}, Dense(device)});
    }
  }
}

void GradientSender::begin(const Compute& compute) {
  compute_ = compute;
  parameters_pushed_ = 0;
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
  if (layout_.parameter(parameter).frozen) return count_push();
  dense_[parameter]->sum.add_from_room(compute_.slice.index);
  end_dense(parameter);
}

void GradientSender::end_dense(ParameterId parameter) {
  if (!ends_run()) return count_push();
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
  count_push();
}

RowRouting& GradientSender::routing_for_pull(ParameterId table) {
  TableGradient& own = *tables_[table];
  if (own.routing == own.pulled.get()) std::swap(own.pulled, own.other_routing);
  return *own.pulled;
}

void GradientSender::route(ParameterId table, Ids ids) {
  TableGradient& own = *tables_[table];
  const bool as_pulled = own.pulled->is_of(ids);
  if (!as_pulled) own.other_routing->build(layout_, table, ids);
  own.routing = (as_pulled ? own.pulled : own.other_routing).get();
}

Dense& GradientSender::regroup(ParameterId table, std::size_t place, Ids ids, ConstMatrix values) {
  route(table, ids);
  TableGradient& own = *tables_[table];
  while (own.regrouped.size() <= place) own.regrouped.emplace_back(device_);
  Dense& regrouped = own.regrouped[place];
  regrouped.abandon_if_shared();
  regrouped.grow_for(values.size());
  device_.gather_rows(values, own.routing->order(),
                      regrouped.resize(values.rows, layout_.parameter(table).cols()));
  return regrouped;
}

Matrix GradientSender::keep_rows(ParameterId table, Ids ids, ConstMatrix values) {
  return regroup(table, 0, ids, values).view();
}

void GradientSender::append_kept_rows(ParameterId table, RowSparse& rows) const {
  const TableGradient& own = *tables_[table];
  device_.copy(own.regrouped[0].view(), rows.append(own.routing->regrouped_ids()), Write::kAssign);
}

void GradientSender::push_kept_rows(ParameterId table) {
  TableGradient& own = *tables_[table];
  roundings_[table].round_rows(device_, compute_.slice.step, own_slice().slices, own.routing->regrouped_ids(),
                               own.regrouped[0].view());
  send_rows(own_slice(), table, own.regrouped[0]);
  count_push();
}

void GradientSender::push(ParameterId table, const RowSparse& rows) {
  if (layout_.parameter(table).frozen) return count_push();
  if (!slice_is_alone()) {
    tables_[table]->sum.add_slice(compute_.slice.index, rows);
    return end_table(table);
  }
  if (layout_.shards() == 1 && roundings_[table].wire() == Wire::kFp32) {
    route(table, rows.ids());
    send_rows(own_slice(), table, rows.owner());
    return count_push();
  }
  keep_rows(table, rows.ids(), rows.values());
  push_kept_rows(table);
}

void GradientSender::end_table(ParameterId table) {
  const RowTreeSum& sum = tables_[table]->sum;
  for (std::size_t place = 0; ends_run() && place < sum.node_count(); ++place) {
    const RowTreeSum::Rows& rows = sum.rows(place);
    send_rows({compute_, sum.slices(place), place}, table, regroup(table, place, rows.ids, rows.values),
              rows.counts);
  }
  count_push();
}

void GradientSender::send_rows(const Pushes::Node& node, ParameterId table, const Dense& regrouped,
                               Ids counts) {
  const RowRouting& routing = *std::exchange(tables_[table]->routing, nullptr);
  const Index each = rows_each_part(regrouped.cols());
  for (Index turn = 0; turn < layout_.shards(); ++turn) {
    const Index server = (first_server() + turn) % layout_.shards();
    const Range all = routing.range_of(server);
    if (all.count == 0 && !layout_.has_part_of(server, table)) continue;
    // No rows still make one part.
    const Index parts = std::max<Index>(1, divide_up(all.count, each));
    for (Index part = 0; part < parts; ++part) {
      const Range range = chunk(all.end(), all.first + part * each, each);
      const Ids ids = routing.regrouped_ids().subspan(range.first, range.count);
      RowValues rows{{table, {ids.begin(), ids.end()}}, {}, part, part + 1 == parts};
      for (Index at = range.first; at < range.end() && !counts.empty(); ++at)
        rows.counts.push_back(counts[routing.order()[at]]);
      pushes_.add(node, server, std::move(rows), roundings_[table].wire(), regrouped,
                  regrouped.view().row_range(range));
    }
  }
}

void GradientSender::push_nothing(ParameterId parameter) {
  if (dense_[parameter]) {
    dense_[parameter]->sum.add(own_slice().slices, nullptr);
    return end_dense(parameter);
  }
  tables_[parameter]->sum.add(own_slice().slices, {});
  end_table(parameter);
}

void GradientSender::count_push() {
  if (++parameters_pushed_ < layout_.parameter_count()) return;
  parameters_pushed_ = 0;
  pushes_.finish();
}

}  // namespace congru
