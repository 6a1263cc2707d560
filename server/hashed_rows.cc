#include "server/hashed_rows.h"

#include <algorithm>
#include <tuple>

#include "base/error.h"
#include "ops/random.h"

namespace congru {

void HashedRows::Records::keep(Ids places) const {
  if (const auto rows = frozen.lock()) rows->keep(places);
  if (!changes) return;
  for (const Index place : places) {
    if (place == IdMap::kNowhere || changes->has(place)) continue;
    const Index id = map.id_at(place);
    changes->change(place, cut.part_of(id), id, std::span(map.records().row(place), weights));
  }
}

IdMap::Place HashedRows::Records::add(Index id, Index list, std::uint32_t now) {
  const Index place = map.next_place();
  if (const auto rows = frozen.lock()) rows->keep({&place, 1});
  if (changes) changes->add(place, list);
  return map.add(id, list, now);
}

void HashedRows::Records::remove(Index place, Index list) {
  keep({&place, 1});
  if (changes) changes->drop(place, list, map.id_at(place));
  map.remove(place, list);
}

HashedRows::HashedRows(TableShare share, Index seed)
    : share_(std::move(share)),
      spec_(share_.layout.parameter(share_.table)),
      cut_(share_.layout.cut_of(share_.table)),
      limits_(spec_.any_id.value()),
      draws_(spec_, seed),
      rows_{{share_.row_floats(), cut_.pieces()}, cut_, spec_.cols()},
      waiting_{{1, cut_.pieces()}, cut_},
      trained_gradient_(share_.device) {
  expect(share_.device.on_host(), "a table for any id to be on the CPU");
  is_held_.resize(cut_.pieces());
  for (const Index part : share_.parts) is_held_[part] = true;
}

Index HashedRows::own_part_of(Index id) const {
  const Index part = cut_.part_of(id);
  if (!is_held_[part]) share_.refuse_other_rows();
  return part;
}

void HashedRows::each_id(const std::function<void(Ids)>& visit) const {
  const ConstMatrix all = rows_.map.with_headers();
  std::vector<Index> ids;
  for (Index place = 0; place < all.rows; ++place) {
    if (const auto key = IdMap::key_in(all.row(place))) ids.push_back(key->id);
    if (std::ssize(ids) < rows_each_part(spec_.cols())) continue;
    visit(ids);
    ids.clear();
  }
  visit(ids);
}

Matrix HashedRows::slot_of_records(int slot) const {
  if (slot == kWeightSlot) return rows_.map.records().col_range({0, spec_.cols()});
  if (slot >= share_.slots) return {};
  return rows_.map.records().col_range(
      {spec_.cols() + (slot - 1) * spec_.moment_cols(), spec_.moment_cols()});
}

void HashedRows::gather(Ids ids, int slot, bool known_only, Matrix out) {
  const Matrix records = slot_of_records(slot);
  const bool draws = !known_only && limits_.min_count == 1 && slot == kWeightSlot;
  for (Index first = 0; first < out.rows; first += IdMap::kIdsAtOnce) {
    const Range part = chunk(out.rows, first, IdMap::kIdsAtOnce);
    rows_.map.find_all(ids.subspan(first, part.count), places_, out.cols);
    new_ids_.clear();
    new_rows_.clear();
    for (Index at = first; at < part.end(); ++at) {
      if (const IdMap::Place place = places_[at - first]; place != IdMap::kNowhere) {
        std::copy_n(records.row(place), out.cols, out.row(at));
      } else if (draws) {
        new_ids_.push_back(ids[at]);
        new_rows_.push_back(at);
      } else {
        std::fill_n(out.row(at), out.cols, 0.0F);
      }
    }
    draws_.draw(new_ids_, new_rows_, out);
  }
}

void HashedRows::scatter(Ids ids, int slot, ConstMatrix values) {
  const Matrix records = slot_of_records(slot);
  rows_.map.find_all(ids, places_);
  rows_.keep(std::vector<Index>(places_.begin(), places_.end()));
  for (Index at = 0; at < values.rows; ++at) {
    if (places_[at] != IdMap::kNowhere) std::copy_n(values.row(at), records.cols, records.row(places_[at]));
  }
}

// `train` draws its values.
IdMap::Place HashedRows::make_row(Index id, std::uint32_t now) {
  new_ids_.push_back(id);
  return new_rows_.emplace_back(rows_.add(id, own_part_of(id), now));
}

// The gradient that admits an id was computed from zeros, and not from its starting values, so it is dropped.
void HashedRows::count(Index id, Index slices, std::uint32_t now) {
  IdMap& counts = waiting_.map;
  counts.find_all({&id, 1}, count_place_);
  Index place = count_place_.front();
  const bool is_new = place == IdMap::kNowhere;
  waiting_.keep({&place, 1});
  const Index total = slices + (is_new ? 0 : static_cast<Index>(*counts.records().row(place)));
  if (total >= limits_.min_count) {
    if (!is_new) waiting_.remove(place, cut_.part_of(id));
    make_row(id, now);
    return;
  }
  if (is_new) place = waiting_.add(id, own_part_of(id), now);
  counts.use(place, cut_.part_of(id), now);
  *counts.records().row(place) = static_cast<float>(total);
}

// The ids ascend, so each list stays in the order of steps, and then of ids.
Ids HashedRows::apply(const RowSparse& sum, const UpdateRule& rule, const float* /*scale*/, Index step) {
  const std::uint32_t now = low_word(step);
  for (Index first = 0; first < sum.values().rows; first += IdMap::kIdsAtOnce)
    train(sum, chunk(sum.values().rows, first, IdMap::kIdsAtOnce), rule, now);
  if (!drops_rows()) return sum.ids();
  drop_oldest(waiting_, now);
  changed_.clear();
  drop_oldest(rows_, now);
  evictions_ += std::ssize(changed_);
  std::ranges::sort(changed_);
  const auto trained = changed_.insert(changed_.end(), sum.ids().begin(), sum.ids().end());
  std::inplace_merge(changed_.begin(), trained, changed_.end());
  return changed_;
}

void HashedRows::train(const RowSparse& sum, Range part, const UpdateRule& rule, std::uint32_t now) {
  const Ids ids = sum.ids().subspan(part.first, part.count);
  IdMap& map = rows_.map;
  map.find_all(ids, places_, map.records().cols);
  if (rows_.is_watched()) rows_.keep(std::vector<Index>(places_.begin(), places_.end()));
  for (auto* list : {&trained_entries_, &trained_places_, &new_ids_, &new_rows_}) list->clear();
  for (Index at = 0; at < std::ssize(ids); ++at) {
    IdMap::Place place = places_[at];
    if (place == IdMap::kNowhere && limits_.min_count > 1) {
      count(ids[at], sum.counts().empty() ? 1 : sum.counts()[part.first + at], now);
      continue;
    }
    if (place == IdMap::kNowhere) {
      place = make_row(ids[at], now);
    } else if (drops_rows()) {
      map.use(place, cut_.part_of(ids[at]), now);
    } else {
      map.set_last_use(place, now);
    }
    trained_entries_.push_back(at);
    trained_places_.push_back(place);
  }
  draws_.draw(new_ids_, new_rows_, slot_of_records(kWeightSlot));

  ConstMatrix gradient = sum.values().row_range(part);
  if (trained_entries_.size() < ids.size()) {
    trained_gradient_.grow_for(gradient.size());
    share_.device.gather_rows(gradient, trained_entries_,
                              trained_gradient_.resize(std::ssize(trained_entries_), gradient.cols));
    gradient = trained_gradient_.view();
  }
  if (!trained_places_.empty())
    share_.device.update(
        {rule, gradient, trained_places_, slot_of_records(0), slot_of_records(1), slot_of_records(2)});
}

void HashedRows::drop_oldest(Records& records, std::uint32_t now) {
  IdMap& map = records.map;
  for (const Index part : share_.parts) {
    const Index most =
        limits_.max_rows == 0 ? map.size() : share(limits_.max_rows, cut_.pieces(), part).count;
    const auto is_idle = [&](IdMap::Place place) {
      return limits_.max_idle_steps > 0 &&
             static_cast<std::int32_t>(now - map.last_use(place)) > limits_.max_idle_steps;
    };
    while (map.list_size(part) > most || (map.list_size(part) > 0 && is_idle(map.first_of(part)))) {
      const Index oldest = map.first_of(part);
      changed_.push_back(map.id_at(oldest));
      records.remove(oldest, part);
    }
  }
}

// Each row that is given moves to the end of its list, so the others are left at the front.
void HashedRows::replace(Ids ids, ConstMatrix values, Index step, bool last) {
  note_changes(false);
  IdMap& map = rows_.map;
  for (Index at = 0; at < values.rows; ++at) {
    const Index part = own_part_of(ids[at]);
    map.find_all(ids.subspan(at, 1), places_);
    const bool is_new = places_.front() == IdMap::kNowhere;
    const IdMap::Place place = is_new ? map.add(ids[at], part, low_word(step)) : places_.front();
    map.use(place, part, low_word(step));
    std::copy_n(values.row(at), values.cols, map.records().row(place));
    ++replaced_[part];
  }
  if (!last) return;
  for (const Index part : share_.parts) {
    while (map.list_size(part) > replaced_[part]) map.remove(map.first_of(part), part);
  }
  replaced_.clear();
  waiting_.map.clear();
}

void HashedRows::load_records(IdMap& map, const std::function<void(const RowsVisitor&)>& read,
                              const std::function<void()>& progressed) const {
  std::vector<IdMap::Place> places;
  read([&](const SavedRows& rows) {
    map.find_all(rows.dropped, places);
    for (std::size_t at = 0; at < places.size(); ++at) {
      if (places[at] != IdMap::kNowhere) map.remove(places[at], own_part_of(rows.dropped[at]));
    }
    map.find_all(rows.ids, places);
    for (Index at = 0; at < std::ssize(rows.ids); ++at) {
      const std::uint32_t step = low_word(rows.last_steps[at]);
      const IdMap::Place place =
          places[at] != IdMap::kNowhere ? places[at] : map.add(rows.ids[at], own_part_of(rows.ids[at]), step);
      map.set_last_use(place, step);
      float* next = map.records().row(place);
      for (std::size_t slot = 0; slot < rows.slots.size(); ++slot)
        next = std::copy_n(rows.slot(slot).row(at), rows.slot(slot).cols, next);
    }
    progressed();
  });
  std::vector<std::tuple<std::uint32_t, Index, IdMap::Place>> by_age;  // The last step, the id and the place.
  for (Index place = 0; drops_rows() && place < map.with_headers().rows; ++place) {
    if (const auto key = IdMap::key_in(map.with_headers().row(place)))
      by_age.emplace_back(key->last_use, key->id, place);
  }
  std::ranges::sort(by_age);
  for (const auto& [step, id, place] : by_age) map.use(place, cut_.part_of(id), step);
}

void HashedRows::load(const SavedPieces& saved, int slots, const std::function<void()>& progressed) {
  load_records(
      rows_.map, [&](const RowsVisitor& visit) { saved.read_rows(share_.table, share_.parts, slots, visit); },
      progressed);
  load_records(
      waiting_.map, [&](const RowsVisitor& visit) { saved.read_waiting(share_.table, share_.parts, visit); },
      progressed);
}

void HashedRows::note_changes(bool from_now_on) {
  for (Records* records : {&rows_, &waiting_})
    records->changes = from_now_on ? std::make_shared<RowChanges>(cut_.pieces()) : nullptr;
}

SaveBytes HashedRows::save_bytes() const {
  constexpr Index kIdBytes = sizeof(Index);
  SaveBytes bytes;
  for (const Records* records : {&rows_, &waiting_}) {
    const Index each = records->map.records().cols * kFloatBytes + 2 * kIdBytes;
    bytes.whole += records->map.size() * each;
    if (const auto& changes = records->changes)
      bytes.delta = bytes.delta.value_or(0) + changes->rows() * each + changes->dropped() * kIdBytes;
  }
  return bytes;
}

void HashedRows::add_records(Snapshot& snapshot, Records& records, const IdFields& names,
                             const std::vector<Index>& widths, bool as_delta) {
  const IdMap& map = records.map;
  records.frozen = snapshot.freeze(share_.device, [&map] { return map.with_headers(); });
  FrozenRows* const matrix = records.frozen.lock().get();
  FrozenRecords frozen{.names = names, .changes = as_delta ? std::move(records.changes) : nullptr};
  Range cols{IdMap::kHeaderFloats, 0};
  for (const Index width : widths) frozen.fields.push_back({matrix, cols = {cols.end(), width}});
  frozen.fields.back().ends_row = true;
  frozen.each_key = [matrix](Ids places, const FrozenRecords::KeyVisitor& visit) {
    std::vector<float> headers(places.size() * IdMap::kHeaderFloats);
    matrix->read(places, {0, IdMap::kHeaderFloats}, headers.data());
    for (std::size_t at = 0; at < places.size(); ++at) {
      if (const auto key = IdMap::key_in(&headers[at * IdMap::kHeaderFloats])) visit(*key, places[at]);
    }
  };
  for (Index part = 0; part < cut_.pieces(); ++part) frozen.counts.push_back(map.list_size(part));
  add_sorted_records(snapshot, share_, std::move(frozen));
}

void HashedRows::add_to(Snapshot& snapshot, bool as_delta) {
  std::vector<Index> widths;
  for (int slot = 0; slot < share_.slots; ++slot) widths.push_back(spec_.slot_cols(slot));
  add_records(snapshot, rows_, kRowFields, widths, as_delta);
  if (as_delta || waiting_.map.size() > 0) add_records(snapshot, waiting_, kWaitingFields, {1}, as_delta);
}

// Each row that is made may push another out.
Index HashedRows::bytes_to_keep(Index rows) const {
  Index bytes = 0;
  for (const Records* records : {&rows_, &waiting_}) {
    if (const auto frozen = records->frozen.lock())
      bytes += frozen->bytes_to_keep((drops_rows() ? 2 : 1) * rows);
  }
  return bytes;
}

}  // namespace congru
