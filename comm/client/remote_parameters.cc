#include "comm/client/remote_parameters.h"

#include <algorithm>

#include "base/error.h"
#include "comm/messages/wire.h"

namespace congru {

RemoteParameters::RemoteParameters(Device& device, const Layout& layout, const Start& start, Outbox& outbox,
                                   Index rank)
    : device_(device),
      layout_(layout),
      rank_(rank),
      has_pieces_(layout.shards()),
      has_dense_pieces_(layout.shards()),
      stale_(start.job.train.staleness > 0),
      outbox_(outbox),
      sender_(device, layout, start.job, outbox, rank) {
  for (const ParameterSpec& spec : layout.model_info().parameters)
    copies_.push_back(
        {Dense(device, spec.by_rows() ? 0 : spec.rows(), spec.cols()), weights_wire(spec, start.job)});
  for (const PieceId id : layout.every_piece()) {
    const Piece& piece = layout.piece(id);
    has_pieces_[piece.shard] = true;
    if (!layout.parameter(piece).by_rows()) has_dense_pieces_[piece.shard] = true;
  }
}

void RemoteParameters::pull(const Slice& slice, std::span<const Lookup> lookups) {
  ask(slice, lookups, (stale_ && slice.split == Split::kTrain) || dense_step_ != slice.step, {}, kWeightSlot,
      false);
}

void RemoteParameters::request(const Slice& slice, std::span<const Lookup> lookups, bool dense,
                               std::optional<Listing> listing, int slot) {
  ask(slice, lookups, dense, listing, slot, lookups.empty() && !dense);
}

void RemoteParameters::ask(const Slice& slice, std::span<const Lookup> lookups, bool dense,
                           std::optional<Listing> listing, int slot, bool everyone) {
  const bool is_open =
      open_for_ && slice.step != kAnyStep && (stale_ ? *open_for_ == slice : open_for_->step == slice.step);
  listed_rows_ = 0;
  listed_ids_.clear();
  slice_ = slice;
  pulling_dense_ = dense;
  ++ticket_;
  state_ = PullState::kWaiting;
  answers_.assign(layout_.shards(), Answer::kAwaited);
  tables_pulled_.clear();
  rows_awaited_ = 0;
  for (const auto& [table, index, known_only, out] : lookups) {
    Copy& copy = copies_[table];
    const Index count = std::ssize(index->distinct());
    const Index cols = copy.weights.cols();
    RowRouting& routing = sender_.routing_for_pull(table);
    routing.build(layout_, table, index->distinct());
    copy.routing = &routing;
    copy.out = {out, count, cols};
    if (out == nullptr) copy.weights.grow_for(count * cols);
    copy.weights.resize(out == nullptr ? count : 0, cols);
    copy.rows_awaited.clear();
    for (Index server = 0; server < layout_.shards(); ++server)
      copy.rows_awaited.push_back(routing.range_of(server));
    rows_awaited_ += count;
    tables_pulled_.push_back(table);
  }
  if (dense) dense_step_ = 0;
  for (ParameterId id = 0; id < layout_.parameter_count(); ++id)
    copies_[id].pieces_awaited = dense && !layout_.parameter(id).by_rows() ? layout_.pieces_of(id).count : 0;
  for (Index turn = 1; turn <= layout_.shards(); ++turn) {
    const Index server = (rank_ + turn) % layout_.shards();
    Pull pull{slice.step, ticket_, dense};
    if (stale_ && slice.split == Split::kTrain) pull.slice = slice.index;
    for (const Lookup& lookup : lookups) {
      const RowRouting& routing = *copies_[lookup.table].routing;
      const Ids ids =
          routing.regrouped_ids().subspan(routing.range_of(server).first, routing.range_of(server).count);
      if (!ids.empty()) pull.tables.push_back({lookup.table, {ids.begin(), ids.end()}, lookup.known_only});
    }
    pull.listing = listing;
    pull.slot = slot;
    const bool wants_something = !pull.tables.empty() || (dense && has_dense_pieces_[server]);
    if (everyone || wants_something || (has_pieces_[server] && !is_open)) {
      outbox_.send(server_id(server), std::move(pull));
    } else {
      answers_[server] = Answer::kWhole;
    }
  }
  finish_if_answered();
}

void RemoteParameters::finish_if_answered() {
  if (std::ranges::count(answers_, Answer::kWhole) < layout_.shards()) return;
  state_ = PullState::kArrived;
  open_for_ = slice_;
  if (pulling_dense_) dense_step_ = slice_.step;
}

void RemoteParameters::receive(TaskId from, const Message& message) {
  if (state_ != PullState::kWaiting) return;
  if (const auto* passed = std::get_if<Passed>(&message); passed != nullptr && passed->ticket == ticket_) {
    state_ = PullState::kPassed;
  }
  const auto* weights = std::get_if<Weights>(&message);
  if (weights == nullptr || weights->ticket != ticket_ || from.rank >= layout_.shards() ||
      answers_[from.rank] == Answer::kWhole)
    return;
  store(from.rank, *weights);
  listed_rows_ += weights->listed_rows;
  listed_ids_.insert(listed_ids_.end(), weights->listed_ids.begin(), weights->listed_ids.end());
  answers_[from.rank] = weights->last ? Answer::kWhole : Answer::kBegun;
  if (weights->last) finish_if_answered();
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
  for (const auto& [id, values, timing] : weights.pieces) {
    require(id >= 0 && id < layout_.piece_count());
    const Piece& piece = layout_.piece(id);
    Copy& copy = copies_[piece.parameter];
    require(!layout_.parameter(piece).by_rows() && holds(values, copy.wire, 1, piece.cols));
    unpack(copy.wire, values, device_, {copy.weights.data() + piece.first, 1, piece.cols});
    --copy.pieces_awaited;
  }
  const auto incomplete_table = [&] {
    return std::ranges::find_if(tables_pulled_,
                                [&](ParameterId id) { return copies_[id].rows_awaited[server].count > 0; });
  };
  for (const Payload& values : weights.tables) {
    const auto table = incomplete_table();
    require(table != tables_pulled_.end());
    const Index cols = copies_[*table].weights.cols();
    Range& awaited = copies_[*table].rows_awaited[server];
    const Index count = std::min(awaited.count, rows_each_part(cols));
    require(holds(values, copies_[*table].wire, count, cols));
    store_rows(copies_[*table], {awaited.first, count}, values);
    awaited = {awaited.first + count, awaited.count - count};
    rows_awaited_ -= count;
  }
  require(!weights.last || incomplete_table() == tables_pulled_.end());
}

void RemoteParameters::store_rows(Copy& copy, Range rows, const Payload& values) {
  if (copy.out.data == nullptr)
    return unpack(copy.wire, values, device_, copy.weights.view().row_range(rows));
  const Index cols = copy.out.cols;
  const float* floats = floats_in_place(copy.wire, values, device_);
  if (floats == nullptr) {
    unpack(copy.wire, values, device_, copy.weights.resize(rows.count, cols));
    floats = copy.weights.data();
  }
  device_.scatter_rows({floats, rows.count, cols}, copy.routing->order().subspan(rows.first, rows.count),
                       copy.out, Write::kAssign);
}

Ids RemoteParameters::places_of(const Lookup& lookup) {
  const Ids order = copies_[lookup.table].routing->order();
  regrouped_places_.resize(order.size());
  for (Index place = 0; place < std::ssize(order); ++place) regrouped_places_[order[place]] = place;
  places_.clear();
  for (const Index place : lookup.index->places()) places_.push_back(regrouped_places_[place]);
  return places_;
}

void RemoteParameters::gather(const Lookup& lookup, Matrix out) {
  device_.gather_rows(copies_[lookup.table].weights.view(), places_of(lookup), out);
}

}  // namespace congru
