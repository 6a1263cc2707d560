#include "server/array_rows.h"

namespace congru {

ArrayRows::ArrayRows(TableShare share)
    : share_(std::move(share)),
      spec_(share_.layout.parameter(share_.table)),
      cut_(share_.layout.cut_of(share_.table)),
      rank_of_part_(cut_.pieces(), -1),
      place_step_(is_on_disk() ? 1 : std::ssize(share_.parts)),
      rank_step_(is_on_disk() ? cut_.rows_in(0) : 1),
      values_(share_.values([this](int slot) { return in_memory(slot); })) {
  for (Index rank = 0; rank < std::ssize(share_.parts); ++rank) rank_of_part_[share_.parts[rank]] = rank;
  for (const Index part : share_.parts) size_ += cut_.rows_in(part);
  if (is_on_disk()) {
    values_.reserve(places());
  } else if (share_.device.on_host() && spec_.moment_cols() == spec_.cols()) {
    // With a row's state right behind it, an update misses the cache once for all.
    arrays_.emplace_back(share_.device, places(), values_.form().all_words());
  } else {
    for (const Range words : values_.form().words) arrays_.emplace_back(share_.device, places(), words.count);
  }
}

Index ArrayRows::bytes_with(Index /*more_ids*/) const {
  return places() * (is_on_disk() ? RowCache::kBytesEachPlace : values_.form().all_words() * kFloatBytes);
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

Matrix ArrayRows::in_memory(int slot) {
  return arrays_.size() > 1 ? arrays_[slot].view()
                            : arrays_.front().view().col_range(values_.form().words[slot]);
}

Index ArrayRows::id_of(Index row) const {
  if (ids_are_rows()) return row;
  return is_on_disk() ? cut_.id_at(share_.parts[row / rank_step_], row % rank_step_)
                      : cut_.id_at(share_.parts[row % place_step_], row / place_step_);
}

Ids ArrayRows::rows_of(Ids ids) {
  if (ids_are_rows()) return ids;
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
  values_.gather(rows_of(ids), slot, out);
}

void ArrayRows::scatter(Ids ids, int slot, ConstMatrix values) {
  const Ids rows = rows_of(ids);
  note(ids, rows);
  values_.scatter(rows, slot, values);
}

Ids ArrayRows::apply(const RowSparse& sum, const UpdateRule& rule, const float* scale, Index step) {
  const Ids rows = rows_of(sum.ids());
  note(sum.ids(), rows);
  if (const auto frozen = frozen_.lock()) frozen->keep(rows);
  spec_.trained() ? values_.update(rows, sum.ids(), rule, sum.values(), scale, step)
                  : values_.scatter(rows, kWeightSlot, sum.values());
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
  const bool can = share_.device.on_host() && places() < IdMap::kNowhere;
  changes_ = from_now_on && can ? std::make_shared<RowChanges>(cut_.pieces()) : nullptr;
}

void ArrayRows::note(Ids ids, Ids rows) {
  if (!changes_) return;
  changes_->change(rows, values_, cut_, [&](Index at) { return ids[at]; });
}

SaveBytes ArrayRows::save_bytes() const {
  const Index each = values_.form().all_words() * kFloatBytes;
  return {size() * each,
          changes_ ? std::optional(changes_->rows() * (each + Index{sizeof(Index)})) : std::nullopt};
}

void ArrayRows::add_piece(Snapshot& snapshot, Index part, int slot) const {
  const Range cols = values_.form().floats[slot];
  snapshot.add_floats({tensor_name(spec_.name, kSlotFields[slot], part),
                       {cut_.rows_in(part), cols.count},
                       slot == kWeightSlot ? share_.weight_type() : ElementType::kF32},
                      &spec_,
                      [=, this, frozen = frozen_.lock().get(), &digest = snapshot.digest_of(spec_)](
                          Range places, float* out) {
                        std::vector<Index> ids;
                        std::vector<Index> rows;
                        for (Index place = places.first; place < places.end(); ++place) {
                          ids.push_back(cut_.id_at(part, place));
                          rows.push_back(ids_are_rows() ? ids.back() : row_of({part, place}));
                        }
                        frozen->read(rows, cols, out);
                        if (slot + 1 == share_.slots) frozen->release(rows);
                        if (slot == kWeightSlot) digest.add_rows(ids, {out, places.count, cols.count});
                      });
}

void ArrayRows::add_to(Snapshot& snapshot, bool as_delta) {
  frozen_ = snapshot.freeze({places(), values_.form().all_floats(),
                             [this](Ids rows, Range cols, Matrix out) { values_.peek(rows, cols, out); },
                             [this](Ids rows, Range /*cols*/) { values_.wait_for_disk(rows); }});
  if (as_delta) {
    const auto each_key = [this](Ids rows, const FrozenRecords::KeyVisitor& visit) {
      for (const Index row : rows) visit({id_of(row)}, row);
    };
    return add_sorted_records(
        snapshot, share_,
        {kRowFields, frozen_.lock().get(), values_.form().floats, each_key, {}, std::move(changes_)});
  }
  for (const Index part : share_.parts) {
    for (int slot = 0; slot < share_.slots; ++slot) add_piece(snapshot, part, slot);
  }
}

Index ArrayRows::bytes_to_keep(Index rows, Index /*step*/) const {
  const auto frozen = frozen_.lock();
  return frozen ? frozen->bytes_to_keep(rows) : 0;
}

}  // namespace congru
