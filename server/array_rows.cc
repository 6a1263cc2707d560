#include "server/array_rows.h"

#include "ops/prefetch.h"

namespace congru {

ArrayRows::ArrayRows(TableShare share)
    : share_(std::move(share)),
      spec_(share_.layout.parameter(share_.table)),
      cut_(share_.layout.cut_of(share_.table)),
      rank_of_part_(cut_.pieces(), -1) {
  for (Index rank = 0; rank < std::ssize(share_.parts); ++rank) rank_of_part_[share_.parts[rank]] = rank;
  for (const Index part : share_.parts) size_ += cut_.rows_in(part);
  const Index rows = is_whole() ? spec_.rows() : cut_.rows_in(0) * std::ssize(share_.parts);
  // With a row's state right behind it, an update misses the cache once for all.
  const bool is_joined = share_.device.on_host() && spec_.moment_cols() == spec_.cols();
  if (is_joined) arrays_.emplace_back(share_.device, rows, share_.slots * spec_.cols());
  for (int slot = 0; slot < share_.slots; ++slot) {
    if (!is_joined) arrays_.emplace_back(share_.device, rows, spec_.slot_cols(slot));
    slots_.push_back({arrays_.size() - 1, {is_joined ? slot * spec_.cols() : 0, spec_.slot_cols(slot)}});
  }
}

void ArrayRows::each_id(const std::function<void(Ids)>& visit) const {
  std::vector<Index> ids;
  for (Index place = 0; place < cut_.rows_in(0); ++place) {
    for (const Index part : share_.parts) {
      if (place < cut_.rows_in(part)) ids.push_back(cut_.id_at(part, place));
    }
    if (std::ssize(ids) < rows_each_part(spec_.cols())) continue;
    visit(ids);
    ids.clear();
  }
  visit(ids);
}

Matrix ArrayRows::values(int slot) {
  return slot < share_.slots ? arrays_[slots_[slot].array].view().col_range(slots_[slot].cols) : Matrix{};
}

Ids ArrayRows::rows_of(Ids ids) {
  if (is_whole()) return ids;
  if (rows_.size() < ids.size()) rows_.resize(2 * ids.size());
  Index* row = rows_.data();
  Index ranks = 0;
  for (const Index id : ids) {
    const TableCut::Place place = cut_.locate(id);
    ranks |= rank_of_part_[place.part];
    *row++ = row_of(place);
  }
  if (ranks < 0) share_.refuse_other_rows();
  return Ids(rows_).first(ids.size());
}

void ArrayRows::gather(Ids ids, int slot, bool /*known_only*/, Matrix out) {
  share_.device.gather_rows(values(slot), rows_of(ids), out);
}

void ArrayRows::scatter(Ids ids, int slot, ConstMatrix values) {
  const Ids rows = rows_of(ids);
  note(ids, rows);
  share_.device.scatter_rows(values, rows, this->values(slot), Write::kAssign);
}

Ids ArrayRows::apply(const RowSparse& sum, const UpdateRule& rule, const float* scale, Index /*step*/) {
  const Ids rows = rows_of(sum.ids());
  note(sum.ids(), rows);
  for (const auto& array : frozen_) {
    if (const auto frozen = array.lock()) frozen->keep(rows);
  }
  if (spec_.trained()) {
    share_.device.update({rule, sum.values(), rows, values(0), values(1), values(2), scale});
  } else {
    share_.device.scatter_rows(sum.values(), rows, values(kWeightSlot), Write::kAssign);
  }
  return sum.ids();
}

void ArrayRows::load(const SavedPieces& saved, int slots, const std::function<void()>& progressed) {
  Dense room(share_.device);
  saved.read_rows(share_.table, share_.parts, slots, [&](const SavedRows& rows) {
    for (int slot = 0; slot < slots && !rows.ids.empty(); ++slot)
      scatter(rows.ids, slot, room.on_device(rows.slot(slot)));
    progressed();
  });
}

// The digest needs each row's old weights, which a GPU would have to send.
void ArrayRows::note_changes(bool from_now_on) {
  const bool can = share_.device.on_host() && arrays_.front().rows() < IdMap::kNowhere;
  changes_ = from_now_on && can ? std::make_shared<RowChanges>(cut_.pieces()) : nullptr;
}

void ArrayRows::note(Ids ids, Ids rows) {
  if (!changes_) return;
  constexpr std::size_t kRowsAhead = 16;
  const ConstMatrix weights = values(kWeightSlot);
  first_changes_.clear();
  for (Index at = 0; at < std::ssize(rows); ++at) {
    if (!changes_->has(rows[at])) first_changes_.push_back(at);
  }
  for (std::size_t next = 0; next < first_changes_.size(); ++next) {
    if (next + kRowsAhead < first_changes_.size())
      prefetch_row(weights.row(rows[first_changes_[next + kRowsAhead]]), weights.cols);
    if (const Index at = first_changes_[next]; !changes_->has(rows[at]))
      changes_->change(rows[at], cut_.part_of(ids[at]), ids[at],
                       std::span(weights.row(rows[at]), weights.cols));
  }
}

SaveBytes ArrayRows::save_bytes() const {
  const Index each = share_.row_floats() * kFloatBytes;
  return {size() * each,
          changes_ ? std::optional(changes_->rows() * (each + Index{sizeof(Index)})) : std::nullopt};
}

void ArrayRows::add_piece(Snapshot& snapshot, Index part, int slot, const FrozenRecords::Field& field) const {
  snapshot.add_floats(
      {tensor_name(spec_.name, kSlotFields[slot], part), {cut_.rows_in(part), field.cols.count}}, &spec_,
      [=, this, &digest = snapshot.digest_of(spec_)](Range places, float* out) {
        std::vector<Index> ids;
        std::vector<Index> rows;
        for (Index place = places.first; place < places.end(); ++place) {
          ids.push_back(cut_.id_at(part, place));
          rows.push_back(is_whole() ? ids.back() : row_of({part, place}));
        }
        field.matrix->read(rows, field.cols, out);
        if (field.ends_row) field.matrix->release(rows);
        if (slot == kWeightSlot) digest.add_rows(ids, {out, places.count, field.cols.count});
      });
}

void ArrayRows::add_to(Snapshot& snapshot, bool as_delta) {
  frozen_.clear();
  for (const Dense& array : arrays_)
    frozen_.emplace_back(snapshot.freeze(share_.device, [&] { return array.view(); }));
  std::vector<FrozenRecords::Field> fields;
  for (const auto& [array, cols] : slots_)
    fields.push_back({frozen_[array].lock().get(), cols, cols.end() == arrays_[array].cols()});
  if (as_delta) {
    const auto each_key = [this](Ids rows, const FrozenRecords::KeyVisitor& visit) {
      for (const Index row : rows) visit({id_of(row)}, row);
    };
    return add_sorted_records(snapshot, share_, {kRowFields, fields, each_key, {}, std::move(changes_)});
  }
  for (const Index part : share_.parts) {
    for (int slot = 0; slot < share_.slots; ++slot) add_piece(snapshot, part, slot, fields[slot]);
  }
}

Index ArrayRows::bytes_to_keep(Index rows) const {
  Index bytes = 0;
  for (const auto& array : frozen_) {
    if (const auto frozen = array.lock()) bytes += frozen->bytes_to_keep(rows);
  }
  return bytes;
}

}  // namespace congru
