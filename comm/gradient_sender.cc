#include "comm/gradient_sender.h"

#include <algorithm>
#include <cstring>

#include "comm/wire.h"

namespace congru {

GradientSender::GradientSender(Device& device, const ServerMap& map, const Job& job, Outbox& outbox)
    : device_(device),
      map_(map),
      layout_(map.layout),
      wire_(job.cluster.wire),
      outbox_(outbox),
      pushes_(device, map.servers, outbox) {
  for (ParameterId id = 0; id < layout_.parameter_count(); ++id) outgoing_.push_back({Dense(device)});
}

void GradientSender::begin(const Slice& slice) {
  slice_ = slice;
  parameters_pushed_ = 0;
}

RowRouting& GradientSender::routing_for_pull(ParameterId table) {
  Outgoing& out = outgoing_[table];
  if (out.routing == out.pulled.get()) std::swap(out.pulled, out.other_routing);
  return *out.pulled;
}

Matrix GradientSender::gradient(ParameterId parameter) {
  const ParameterSpec& spec = layout_.parameter(parameter);
  outgoing_[parameter].gradient.abandon_if_shared();
  return outgoing_[parameter].gradient.resize(spec.rows(), spec.cols());
}

void GradientSender::send_pieces(ParameterId parameter, const Dense& values, PieceValues::Timing timing) {
  const Range pieces = layout_.pieces_of(parameter);
  for (PieceId id = pieces.first; id < pieces.end(); ++id) {
    const Piece& piece = layout_.piece(id);
    pushes_.add(slice_, map_.server_of_piece[id], PieceValues{id, {}, timing}, wire_, values,
                {values.data() + piece.first, 1, timing == PieceValues::kAsSentAhead ? 0 : piece.cols});
  }
}

void GradientSender::send_ahead(ParameterId parameter, const float* values) {
  constexpr int kMostMisses = 3;
  Outgoing& out = outgoing_[parameter];
  if (out.misses >= kMostMisses || std::exchange(out.is_sent_ahead, true)) return;
  const ParameterSpec& spec = layout_.parameter(parameter);
  out.ahead.abandon_if_shared();
  std::copy_n(values, spec.size(), out.ahead.resize(spec.rows(), spec.cols()).data);
  round_for(wire_, device_, out.ahead.view());
  send_pieces(parameter, out.ahead, PieceValues::kAhead);
}

void GradientSender::push(ParameterId parameter) {
  if (layout_.parameter(parameter).frozen) return count_push();
  Outgoing& out = outgoing_[parameter];
  round_for(wire_, device_, out.gradient.view());
  bool is_there = false;
  if (std::exchange(out.is_sent_ahead, false)) {
    is_there = std::memcmp(out.gradient.data(), out.ahead.data(), out.ahead.view().size() * kFloatBytes) == 0;
    out.misses = is_there ? 0 : out.misses + 1;
  }
  send_pieces(parameter, out.gradient, is_there ? PieceValues::kAsSentAhead : PieceValues::kFinal);
  count_push();
}

void GradientSender::route(ParameterId table, Ids ids) {
  Outgoing& out = outgoing_[table];
  const bool as_pulled = out.pulled->is_of(ids);
  if (!as_pulled) out.other_routing->build(map_, table, ids);
  out.routing = (as_pulled ? out.pulled : out.other_routing).get();
}

Matrix GradientSender::keep_rows(ParameterId table, Ids ids, ConstMatrix values) {
  route(table, ids);
  Outgoing& out = outgoing_[table];
  out.gradient.abandon_if_shared();
  out.gradient.grow_for(values.size());
  device_.gather_rows(values, out.routing->order(), out.gradient.resize(values.rows, values.cols));
  return out.gradient.view();
}

void GradientSender::append_kept_rows(ParameterId table, RowSparse& rows) const {
  const Outgoing& out = outgoing_[table];
  device_.copy(out.gradient.view(), rows.append(out.routing->regrouped_ids()), Write::kAssign);
}

void GradientSender::push_kept_rows(ParameterId table) {
  round_for(wire_of(layout_.parameter(table), wire_), device_, outgoing_[table].gradient.view());
  send_rows(table, outgoing_[table].gradient);
}

void GradientSender::push(ParameterId table, const RowSparse& rows) {
  if (layout_.parameter(table).frozen) return count_push();
  if (map_.servers == 1 && wire_of(layout_.parameter(table), wire_) == Wire::kFp32) {
    route(table, rows.ids());
    return send_rows(table, rows.owner());
  }
  keep_rows(table, rows.ids(), rows.values());
  push_kept_rows(table);
}

void GradientSender::send_rows(ParameterId table, const Dense& regrouped) {
  const RowRouting* const routing = std::exchange(outgoing_[table].routing, nullptr);
  const Index each = rows_each_part(regrouped.cols());
  for (Index server = 0; server < map_.servers; ++server) {
    if (!map_.holds_part_of(server, table)) continue;
    const Range all = routing->range_of(server);
    // No rows still make one part.
    const Index parts = std::max<Index>(1, divide_up(all.count, each));
    for (Index part = 0; part < parts; ++part) {
      const Range range = chunk(all.end(), all.first + part * each, each);
      const Ids ids = routing->regrouped_ids().subspan(range.first, range.count);
      pushes_.add(slice_, server, RowValues{{table, {ids.begin(), ids.end()}}, {}, part, part + 1 == parts},
                  wire_of(layout_.parameter(table), wire_), regrouped, regrouped.view().row_range(range));
    }
  }
  count_push();
}

void GradientSender::count_push() {
  if (++parameters_pushed_ == layout_.parameter_count()) pushes_.finish();
}

void GradientSender::push_no_more() {
  if (parameters_pushed_ == layout_.parameter_count()) return;
  pushes_.finish();
  for (Index server = 0; server < map_.servers; ++server)
    outbox_.send(server_id(server), EndSlice{slice_.step, slice_.index, pushes_.attempt()});
}

}  // namespace congru
