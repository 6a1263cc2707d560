#include "server/array_rows.h"

namespace congru {

ArrayRows::ArrayRows(TableShare share)
    : share_(std::move(share)),
      spec_(share_.layout.parameter(share_.table)),
      cut_(share_.layout.cut_of(share_.table)),
      rank_of_part_(cut_.pieces(), -1) {
  for (Index rank = 0; rank < std::ssize(share_.parts); ++rank) rank_of_part_[share_.parts[rank]] = rank;
  const Index rows = is_whole() ? spec_.rows() : cut_.rows_in(0) * std::ssize(share_.parts);
  // With a row's state right behind it, an update misses the cache once for all.
  const bool is_joined = share_.device.on_host() && spec_.moment_cols() == spec_.cols();
  if (is_joined) arrays_.emplace_back(share_.device, rows, share_.slots * spec_.cols());
  for (int slot = 0; slot < share_.slots; ++slot) {
    if (!is_joined) arrays_.emplace_back(share_.device, rows, spec_.slot_cols(slot));
    slots_.push_back({arrays_.size() - 1, {is_joined ? slot * spec_.cols() : 0, spec_.slot_cols(slot)}});
  }
}

Index ArrayRows::size() const {
  Index rows = 0;
  for (const Index part : share_.parts) rows += cut_.rows_in(part);
  return rows;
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
  share_.device.scatter_rows(values, rows_of(ids), this->values(slot), Write::kAssign);
}

Ids ArrayRows::apply(const RowSparse& sum, const UpdateRule& rule, const float* scale, Index /*step*/) {
  const Ids rows = rows_of(sum.ids());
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

std::vector<Index> ArrayRows::rows_in_piece(Index part, Range places) const {
  std::vector<Index> rows;
  for (Index place = places.first; place < places.end(); ++place)
    rows.push_back(is_whole() ? cut_.id_at(part, place) : row_of({part, place}));
  return rows;
}

void ArrayRows::add_to(Snapshot& snapshot) {
  std::vector<FrozenRows*> arrays;
  frozen_.clear();
  for (const Dense& array : arrays_)
    arrays.push_back(
        frozen_.emplace_back(snapshot.freeze(share_.device, [&] { return array.view(); })).lock().get());
  for (const Index part : share_.parts) {
    for (int slot = 0; slot < share_.slots; ++slot) {
      FrozenRows* const array = arrays[slots_[slot].array];
      const Range cols = slots_[slot].cols;
      const bool ends_rows = cols.end() == arrays_[slots_[slot].array].cols();
      snapshot.add_floats(
          {tensor_name(spec_.name, kSlotFields[slot], part), {cut_.rows_in(part), cols.count}}, &spec_,
          [=, this](Range places, float* out) {
            const std::vector<Index> rows = rows_in_piece(part, places);
            array->read(rows, cols, out);
            if (ends_rows) array->release(rows);
          });
    }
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
