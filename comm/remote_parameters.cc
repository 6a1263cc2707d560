#include "comm/remote_parameters.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "comm/wire.h"
#include "ops/upload_ahead.h"

namespace congru {

RemoteParameters::RemoteParameters(Device& device, const Layout& layout, const Start& start, Outbox& outbox)
    : device_(device),
      layout_(layout),
      server_of_piece_(start.shard_of_piece),
      servers_(start.job.cluster.servers),
      wire_(start.job.cluster.wire),
      stale_(start.job.train.staleness > 0),
      outbox_(outbox),
      pushes_(device, servers_, outbox) {
  for (const ParameterSpec& spec : layout.model_info().parameters) {
    copies_.push_back({Dense(device, spec.by_rows() ? 0 : spec.rows(), spec.cols()), Dense(device), {}});
  }
}

void RemoteParameters::route(ParameterId table, Ids ids, Routing& routing) {
  routing.ids.assign(ids.begin(), ids.end());
  routing.order.resize(ids.size());
  routing.places.resize(ids.size());
  if (servers_ == 1) {
    routing.ranges.assign(1, {0, std::ssize(ids)});
    for (auto* list : {&routing.order, &routing.places}) std::iota(list->begin(), list->end(), 0);
    return;
  }
  routing.ranges.assign(servers_, {});
  server_of_entry_.clear();
  for (const Index id : ids)
    ++routing.ranges[server_of_entry_.emplace_back(server_of_piece_[layout_.piece_of_row(table, id)])].count;
  Index first = 0;
  for (Range& range : routing.ranges) first += std::exchange(range, {first, 0}).count;

  for (Index entry = 0; entry < std::ssize(ids); ++entry) {
    Range& range = routing.ranges[server_of_entry_[entry]];
    routing.places[entry] = range.end();
    routing.order[range.end()] = entry;
    ++range.count;
  }
}

RowIds RemoteParameters::routed_ids(ParameterId table, const Routing& routing, Range range) {
  RowIds rows{table, std::vector<Index>(range.count)};
  for (Index i = 0; i < range.count; ++i) rows.ids[i] = routing.ids[routing.order[range.first + i]];
  return rows;
}

bool RemoteParameters::holds_part_of(Index server, ParameterId table) const {
  const Range pieces = layout_.pieces_of(table);
  const auto holders = std::span(server_of_piece_).subspan(pieces.first, pieces.count);
  return std::ranges::find(holders, server) != holders.end();
}

void RemoteParameters::pull(const Slice& slice, std::span<const Lookup> lookups) {
  request(slice, lookups, (stale_ && slice.split == Split::kTrain) || dense_step_ != slice.step);
  if (device_.on_host() || slice.split != Split::kTrain) return;
  for (const Lookup& lookup : lookups) {
    upload_ahead(device_, places_of(lookup));
    upload_ahead(device_, copies_[lookup.table].pulled.order);
  }
}

void RemoteParameters::request(const Slice& slice, std::span<const Lookup> lookups, bool dense,
                               std::optional<Listing> listing) {
  listed_rows_ = 0;
  listed_ids_.clear();
  slice_ = slice;
  pulling_dense_ = dense;
  parameters_pushed_ = 0;
  ++ticket_;
  state_ = PullState::kWaiting;
  answers_.assign(servers_, Answer::kAwaited);
  tables_pulled_.clear();
  rows_awaited_ = 0;
  for (const auto& [table, index, known_only] : lookups) {
    Copy& copy = copies_[table];
    route(table, index->distinct(), copy.pulled);
    copy.weights.grow_for(std::ssize(index->distinct()) * copy.weights.cols());
    copy.weights.resize(std::ssize(index->distinct()), copy.weights.cols());
    copy.rows_awaited = copy.pulled.ranges;
    rows_awaited_ += copy.weights.rows();
    tables_pulled_.push_back(table);
  }
  if (dense) dense_step_ = 0;
  for (ParameterId id = 0; id < layout_.parameter_count(); ++id)
    copies_[id].pieces_awaited = dense && !layout_.parameter(id).by_rows() ? layout_.pieces_of(id).count : 0;
  for (Index server = 0; server < servers_; ++server) {
    Pull pull{slice.step, ticket_, dense};
    if (stale_ && slice.split == Split::kTrain) pull.slice = slice.index;
    for (const auto& [table, index, known_only] : lookups) {
      pull.tables.push_back(routed_ids(table, copies_[table].pulled, copies_[table].pulled.ranges[server]));
      pull.tables.back().known_only = known_only;
    }
    pull.listing = listing;
    outbox_.send(server_id(server), std::move(pull));
  }
}

void RemoteParameters::receive(TaskId from, const Message& message) {
  if (state_ != PullState::kWaiting) return;
  if (const auto* passed = std::get_if<Passed>(&message); passed != nullptr && passed->ticket == ticket_) {
    state_ = PullState::kPassed;
  }
  const auto* weights = std::get_if<Weights>(&message);
  if (weights == nullptr || weights->ticket != ticket_ || from.rank >= servers_ ||
      answers_[from.rank] == Answer::kWhole)
    return;
  store(from.rank, *weights);
  listed_rows_ += weights->listed_rows;
  listed_ids_.insert(listed_ids_.end(), weights->listed_ids.begin(), weights->listed_ids.end());
  answers_[from.rank] = weights->last ? Answer::kWhole : Answer::kBegun;
  if (weights->last && std::ranges::count(answers_, Answer::kWhole) == servers_) {
    state_ = PullState::kArrived;
    if (pulling_dense_) dense_step_ = slice_.step;
  }
}

bool RemoteParameters::arrived_before(ParameterId parameter) const {
  return state_ != PullState::kPassed && rows_awaited_ == 0 &&
         std::ranges::count(answers_, Answer::kAwaited) == 0 &&
         std::ranges::count(std::span(copies_).first(parameter), 0, &Copy::pieces_awaited) == parameter;
}

void RemoteParameters::store(Index server, const Weights& weights) {
  const auto require = [&](bool holds) {
    if (!holds) throw Error("{} answered with weights that were not asked for", server_id(server).name());
  };
  for (const auto& [id, values] : weights.pieces) {
    require(id >= 0 && id < layout_.piece_count());
    const Piece& piece = layout_.piece(id);
    require(!layout_.parameter(piece).by_rows() && values.holds(piece.size()));
    device_.upload(values.bytes, copies_[piece.parameter].weights.data() + piece.first);
    --copies_[piece.parameter].pieces_awaited;
  }
  const auto incomplete_table = [&] {
    return std::ranges::find_if(tables_pulled_,
                                [&](ParameterId id) { return copies_[id].rows_awaited[server].count > 0; });
  };
  for (const Payload& values : weights.tables) {
    const auto table = incomplete_table();
    require(table != tables_pulled_.end());
    Dense& rows = copies_[*table].weights;
    Range& awaited = copies_[*table].rows_awaited[server];
    const Index count = std::min(awaited.count, rows_each_part(rows.cols()));
    require(values.holds(count * rows.cols()));
    device_.upload(values.bytes, rows.view().row(awaited.first));
    awaited = {awaited.first + count, awaited.count - count};
    rows_awaited_ -= count;
  }
  require(!weights.last || incomplete_table() == tables_pulled_.end());
}

Ids RemoteParameters::places_of(const Lookup& lookup) {
  const Routing& routing = copies_[lookup.table].pulled;
  places_.clear();
  for (const Index place : lookup.index->places()) places_.push_back(routing.places[place]);
  return places_;
}

void RemoteParameters::gather(const Lookup& lookup, Matrix out) {
  device_.gather_rows(copies_[lookup.table].weights.view(), places_of(lookup), out);
}

Matrix RemoteParameters::gradient(ParameterId parameter) {
  const ParameterSpec& spec = layout_.parameter(parameter);
  copies_[parameter].gradient.abandon_if_shared();
  return copies_[parameter].gradient.resize(spec.rows(), spec.cols());
}

void RemoteParameters::push(ParameterId parameter) {
  if (layout_.parameter(parameter).frozen) return count_push();
  Dense& gradient = copies_[parameter].gradient;
  round_for(wire_, device_, gradient.view());
  const Range pieces = layout_.pieces_of(parameter);
  for (PieceId id = pieces.first; id < pieces.end(); ++id) {
    const Piece& piece = layout_.piece(id);
    pushes_.add(slice_, server_of_piece_[id], PieceValues{id}, wire_, gradient,
                {gradient.data() + piece.first, 1, piece.cols});
  }
  count_push();
}

void RemoteParameters::push(ParameterId table, const RowSparse& rows) {
  if (layout_.parameter(table).frozen) return count_push();
  Copy& copy = copies_[table];
  const bool as_pulled = std::ranges::equal(rows.ids(), copy.pulled.ids) && !copy.pulled.ranges.empty();
  if (!as_pulled) route(table, rows.ids(), pushed_);
  const Routing& routing = as_pulled ? copy.pulled : pushed_;
  const Wire wire = wire_of(layout_.parameter(table), wire_);
  const bool as_given = servers_ == 1 && wire == Wire::kFp32;
  if (!as_given) {
    copy.gradient.abandon_if_shared();
    copy.gradient.grow_for(rows.values().size());
    device_.gather_rows(rows.values(), routing.order, copy.gradient.resize(rows.values().rows, rows.cols()));
    round_for(wire, device_, copy.gradient.view());
  }
  const Dense& regrouped = as_given ? rows.owner() : copy.gradient;
  for (Index server = 0; server < servers_; ++server) {
    if (!holds_part_of(server, table)) continue;
    const Range all = routing.ranges[server];
    const Index each = rows_each_part(rows.cols());
    // No rows still make one part.
    const Index parts = std::max<Index>(1, divide_up(all.count, each));
    for (Index part = 0; part < parts; ++part) {
      const Range range = chunk(all.end(), all.first + part * each, each);
      pushes_.add(slice_, server, RowValues{routed_ids(table, routing, range), {}, part, part + 1 == parts},
                  wire, regrouped, regrouped.view().row_range(range));
    }
  }
  count_push();
}

void RemoteParameters::count_push() {
  if (++parameters_pushed_ == layout_.parameter_count()) pushes_.finish();
}

void RemoteParameters::push_no_more() {
  if (parameters_pushed_ == layout_.parameter_count()) return;
  pushes_.finish();
  for (Index server = 0; server < servers_; ++server)
    outbox_.send(server_id(server), EndSlice{slice_.step, slice_.index, pushes_.attempt()});
}

}  // namespace congru
