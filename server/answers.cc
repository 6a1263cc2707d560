#include "server/answers.h"

#include <algorithm>

#include "comm/messages/wire.h"
#include "ops/bfloat16_rows.h"

namespace congru {

// A worker copies each part out of its cache while the next one arrives. One on this host reads the shard's
// memory, and would only be woken more often.
class Answers::Parts {
 public:
  Parts(Answers& answers, TaskId to, Index ticket)
      : answers_(answers),
        to_(to),
        full_floats_(Layout::kDensePieceFloats * (answers.outbox_.is_near(to) ? 4 : 1)),
        part_{ticket} {}

  Weights& with_room_for(Index floats) {
    if (floats_ >= full_floats_) send(false);
    floats_ += floats;
    return part_;
  }
  void send(bool last) {
    answers_.shard_.device().wait();
    part_.last = last;
    answers_.outbox_.send(to_, std::exchange(part_, {part_.ticket}));
    floats_ = 0;
  }

 private:
  Answers& answers_;
  TaskId to_;
  Index full_floats_;
  Weights part_;
  Index floats_ = 0;
};

Answers::Answers(Shard& shard, const Job& job, Outbox& outbox, std::function<void()> continue_update)
    : shard_(shard), job_(job), outbox_(outbox), continue_update_(std::move(continue_update)) {}

Dense& Answers::room_for(Index floats) {
  const auto free = std::ranges::find(rooms_, false, &Dense::shared);
  Dense& room = free != rooms_.end()
                    ? *free
                    : rooms_.emplace_back(shard_.device(), outbox_.allocator_for(shard_.device()));
  room.room_for(0, 0);
  room.grow_for(floats);
  return room;
}

Payload Answers::for_the_wire(ParameterId parameter, Payload floats) const {
  if (weights_wire(shard_.layout().parameter(parameter), job_) == Wire::kFp32) return floats;
  shard_.device().wait();
  const std::size_t size = floats.bytes.size() / 2;
  std::shared_ptr<std::byte[]> halves = std::make_unique_for_overwrite<std::byte[]>(size);
  const std::span bytes(halves.get(), size);
  pack(Wire::kBf16, floats.bytes, 1, bytes);
  return {std::move(halves), bytes};
}

Payload Answers::for_the_wire(ParameterId table, int slot, Dense& room, Matrix rows) const {
  Payload payload = payload_in(room, rows);
  if (weights_wire(shard_.layout().parameter(table), job_, slot) == Wire::kFp32) return payload;
  shard_.device().wait();
  pack_bfloat16(std::span(rows.data, rows.size()), rows.data);
  payload.bytes = payload.bytes.first(rows.size() * kBfloat16Bytes);
  return payload;
}

Payload Answers::weights_of(PieceId piece) {
  while (!shard_.dense().is_updated(piece)) continue_update_();
  if (job_.cluster.weights_wire == Wire::kFp32) return shard_.dense().lend(piece);
  Payload& packed = packed_weights_[piece];
  if (!packed.owner)
    packed = for_the_wire(shard_.layout().piece(piece).parameter, shard_.dense().lend(piece));
  return packed;
}

Payload Answers::state_of(PieceId piece, int slot) {
  while (!shard_.dense().is_updated(piece)) continue_update_();
  const Piece& cut = shard_.layout().piece(piece);
  Dense copy(shard_.device(), cut.rows, cut.cols);
  if (slot < shard_.slots(cut.parameter))
    shard_.device().copy(shard_.dense().values(piece, slot), copy.view(), Write::kAssign);
  return for_the_wire(cut.parameter, payload_in(copy, copy.view()));
}

void Answers::send(TaskId to, const Pull& pull, bool last) {
  const Layout& layout = shard_.layout();
  Parts parts(*this, to, pull.ticket);
  Index floats = 0;
  for (const RowIds& rows : pull.tables) floats += std::ssize(rows.ids) * layout.parameter(rows.table).cols();
  Dense& room = room_for(floats);
  float* next = room.data();
  for (const RowIds& rows : pull.tables) {
    const Index cols = layout.parameter(rows.table).cols();
    for (Index first = 0; first < std::ssize(rows.ids); first += rows_each_part(cols)) {
      const Matrix out{next, chunk(std::ssize(rows.ids), first, rows_each_part(cols)).count, cols};
      Weights& part = parts.with_room_for(out.size());
      shard_.gather(rows.table, Ids(rows.ids).subspan(first, out.rows), out, rows.known_only, pull.slot);
      part.tables.push_back(for_the_wire(rows.table, pull.slot, room, out));
      next += out.size();
    }
  }
  for (const PieceId piece : pull.dense ? Ids(shard_.dense().pieces()) : Ids{}) {
    Weights& part = parts.with_room_for(layout.piece(piece).size());
    part.pieces.push_back({piece, pull.slot == kWeightSlot ? weights_of(piece) : state_of(piece, pull.slot)});
  }
  if (pull.listing && shard_.holds_table(pull.listing->table)) {
    const RowStore& rows = shard_.rows(pull.listing->table);
    parts.with_room_for(0).listed_rows = rows.size();
    if (pull.listing->with_ids) {
      rows.each_id([&](Ids ids) {
        parts.with_room_for(0).listed_ids.assign(ids.begin(), ids.end());
        parts.send(false);
      });
    }
  }
  parts.send(last);
}

void Answers::send_changes(TaskId to, const Pull& pull,
                           const std::function<std::vector<Index>(const RowIds&)>& changed) {
  const Layout& layout = shard_.layout();
  std::vector<std::vector<Index>> places;
  Index floats = 0;
  for (const RowIds& rows : pull.tables)
    floats += std::ssize(places.emplace_back(changed(rows))) * layout.parameter(rows.table).cols();
  Parts parts(*this, to, pull.ticket);
  Dense& room = room_for(floats);
  float* next = room.data();
  std::vector<Index> ids;
  for (Index entry = 0; entry < std::ssize(places); ++entry) {
    const RowIds& rows = pull.tables[entry];
    const Index cols = layout.parameter(rows.table).cols();
    for (Index first = 0; first < std::ssize(places[entry]); first += rows_each_part(cols)) {
      const Matrix out{next, chunk(std::ssize(places[entry]), first, rows_each_part(cols)).count, cols};
      const Ids own = Ids(places[entry]).subspan(first, out.rows);
      ids.clear();
      for (const Index place : own) ids.push_back(rows.ids[place]);
      Weights& part = parts.with_room_for(out.size());
      shard_.gather(rows.table, ids, out, rows.known_only);
      part.changed.push_back(
          {entry, {own.begin(), own.end()}, for_the_wire(rows.table, kWeightSlot, room, out)});
      next += out.size();
    }
  }
  parts.send(true);
}

}  // namespace congru
