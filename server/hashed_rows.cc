#include "server/hashed_rows.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "base/error.h"
#include "ops/random.h"

namespace congru {

void HashedRows::Records::keep(Ids places) const {
  if (const auto rows = frozen.lock()) rows->keep(places);
  if (changes) changes->change(places, values, cut, [&](Index at) { return map.id_at(places[at]); });
}

void HashedRows::Records::clear(Ids places) {
  values.reserve(map.records().rows);
  values.clear(places);
}

Index HashedRows::Records::bytes_with(Index more_ids) const {
  const Index each = values.cache() != nullptr ? RowCache::kBytesEachPlace : map.records().cols * kFloatBytes;
  return map.places_with(more_ids) * (IdMap::kMostBytesEach + each);
}

IdMap::Place HashedRows::Records::add(Index id, Index list, std::uint32_t now) {
  const Index place = map.next_place(list);
  if (const auto rows = frozen.lock()) rows->keep({&place, 1});
  if (changes) changes->add(place, list);
  return map.add(id, list, now);
}

void HashedRows::Records::remove(Index place, Index list) {
  if (changes) changes->drop(place, list, map.id_at(place));
  map.remove(place, list);
}

HashedRows::HashedRows(TableShare share)
    : share_(std::move(share)),
      spec_(share_.layout.parameter(share_.table)),
      cut_(share_.layout.cut_of(share_.table)),
      limits_(spec_.any_id.value()),
      draws_(spec_, share_.seed),
      rows_{{share_.cache != nullptr ? 0 : share_.form().all_words(), cut_.pieces(),
             share_.cache != nullptr ? kRunOnDisk : 1},
            cut_,
            share_.values(
                [this](int slot) { return rows_.map.records().col_range(rows_.values.form().words[slot]); })},
      waiting_{
          {1, cut_.pieces()},
          cut_,
          {share_.device, {{{0, 1}}, {{0, 1}}}, [this](int /*slot*/) { return waiting_.map.records(); }}},
      room_(share_.device) {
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

Index HashedRows::bytes_with(Index more_ids) const {
  return rows_.bytes_with(more_ids) + waiting_.bytes_with(limits_.min_count > 1 ? more_ids : 0);
}

Index HashedRows::count_new(Ids ids) {
  rows_.map.find_all(ids, places_);
  return std::ranges::count(places_, IdMap::kNowhere);
}

std::vector<Index> HashedRows::pages_needed(Ids ids) {
  const Index new_rows = count_new(ids);
  std::erase(places_, IdMap::kNowhere);
  return share_.cache->pages_needed(std::vector<Index>(places_.begin(), places_.end()), new_rows);
}

void HashedRows::gather(Ids ids, int slot, bool known_only, Matrix out) {
  const bool draws = !known_only && limits_.min_count == 1 && slot == kWeightSlot;
  for (Index first = 0; first < out.rows; first += IdMap::kIdsAtOnce) {
    const Matrix part = out.row_range(chunk(out.rows, first, IdMap::kIdsAtOnce));
    rows_.map.find_all(ids.subspan(first, part.rows), places_, std::min(out.cols, rows_.map.records().cols));
    // An id without a row first gets some other, so that all are gathered in one pass.
    const IdMap::Place other = *std::ranges::min_element(places_);
    for (auto* list : {&trained_places_, &new_ids_, &new_rows_}) list->clear();
    for (Index at = 0; at < part.rows; ++at) {
      trained_places_.push_back(places_[at] != IdMap::kNowhere ? places_[at] : other);
      if (places_[at] != IdMap::kNowhere) continue;
      new_ids_.push_back(ids[first + at]);
      new_rows_.push_back(at);
    }
    if (other != IdMap::kNowhere) rows_.values.gather(trained_places_, slot, part);
    if (draws) draws_.draw(new_ids_, new_rows_, part);
    for (const Index at : draws ? Ids{} : Ids(new_rows_)) std::fill_n(part.row(at), part.cols, 0.0F);
    if (draws && spec_.is_bf16 && !new_rows_.empty()) share_.device.round_to_bfloat16(part);
  }
}

void HashedRows::scatter(Ids ids, int slot, ConstMatrix values) {
  rows_.map.find_all(ids, places_);
  for (auto* list : {&trained_entries_, &trained_places_}) list->clear();
  for (Index at = 0; at < values.rows; ++at) {
    if (places_[at] == IdMap::kNowhere) continue;
    trained_entries_.push_back(at);
    trained_places_.push_back(places_[at]);
  }
  if (trained_places_.empty()) return;
  rows_.keep(trained_places_);
  share_.device.gather_rows(values, trained_entries_,
                            room_.room_for(std::ssize(trained_entries_), values.cols));
  rows_.values.scatter(trained_places_, slot, room_.view());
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
    train(sum, chunk(sum.values().rows, first, IdMap::kIdsAtOnce), rule, step);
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

void HashedRows::draw_new_rows() {
  if (new_ids_.empty()) return;
  std::vector<Index> in_order(new_ids_.size());
  std::iota(in_order.begin(), in_order.end(), 0);
  draws_.draw(new_ids_, in_order, room_.room_for(std::ssize(new_ids_), spec_.cols()));
  rows_.clear(new_rows_);
  rows_.values.scatter(new_rows_, kWeightSlot, room_.view());
}

void HashedRows::train(const RowSparse& sum, Range part, const UpdateRule& rule, Index step) {
  const std::uint32_t now = low_word(step);
  const Ids ids = sum.ids().subspan(part.first, part.count);
  IdMap& map = rows_.map;
  map.find_all(ids, places_, map.records().cols);
  if (rows_.is_watched()) rows_.keep(std::vector<Index>(places_.begin(), places_.end()));
  for (auto* list : {&trained_entries_, &trained_places_, &trained_ids_, &new_ids_, &new_rows_})
    list->clear();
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
    trained_ids_.push_back(ids[at]);
  }
  draw_new_rows();
  if (trained_places_.empty()) return;
  ConstMatrix gradient = sum.values().row_range(part);
  if (trained_entries_.size() < ids.size()) {
    share_.device.gather_rows(gradient, trained_entries_,
                              room_.room_for(std::ssize(trained_entries_), gradient.cols));
    gradient = room_.view();
  }
  rows_.values.update(trained_places_, trained_ids_, rule, gradient, nullptr, step);
}

void HashedRows::drop_oldest(Records& records, std::uint32_t now) {
  IdMap& map = records.map;
  std::vector<Index> oldest;
  for (const Index part : share_.parts) {
    const Index most =
        limits_.max_rows == 0 ? map.size() : share(limits_.max_rows, cut_.pieces(), part).count;
    oldest.clear();
    for (IdMap::Place place = map.first_of(part);
         place != IdMap::kNowhere &&
         (map.list_size(part) - std::ssize(oldest) > most || is_idle(map, place, now));
         place = map.after(place))
      oldest.push_back(place);
    records.keep(oldest);
    for (const Index place : oldest) {
      changed_.push_back(map.id_at(place));
      records.remove(place, part);
    }
  }
}

// Each row that is given moves to the end of its list, so the others are left at the front.
void HashedRows::replace(Ids ids, ConstMatrix values, Index step, bool last) {
  note_changes(false);
  IdMap& map = rows_.map;
  for (auto* list : {&trained_places_, &new_rows_}) list->clear();
  for (Index at = 0; at < values.rows; ++at) {
    const Index part = own_part_of(ids[at]);
    map.find_all(ids.subspan(at, 1), places_);
    const bool is_new = places_.front() == IdMap::kNowhere;
    const IdMap::Place place = is_new ? map.add(ids[at], part, low_word(step)) : places_.front();
    map.use(place, part, low_word(step));
    if (is_new) new_rows_.push_back(place);
    trained_places_.push_back(place);
    ++replaced_[part];
  }
  rows_.clear(new_rows_);
  rows_.values.scatter(trained_places_, kWeightSlot, values);
  if (!last) return;
  for (const Index part : share_.parts) {
    while (map.list_size(part) > replaced_[part]) map.remove(map.first_of(part), part);
  }
  replaced_.clear();
  waiting_.map.clear();
}

void HashedRows::load_records(Records& records, const std::function<void(const RowsVisitor&)>& read,
                              const std::function<void()>& progressed) const {
  IdMap& map = records.map;
  std::vector<IdMap::Place> places;
  read([&](const SavedRows& rows) {
    map.find_all(rows.dropped, places);
    for (std::size_t at = 0; at < places.size(); ++at) {
      if (places[at] != IdMap::kNowhere) map.remove(places[at], own_part_of(rows.dropped[at]));
    }
    map.find_all(rows.ids, places);
    std::vector<Index> filled;
    for (Index at = 0; at < std::ssize(rows.ids); ++at) {
      const std::uint32_t step = low_word(rows.last_steps[at]);
      const IdMap::Place place =
          places[at] != IdMap::kNowhere ? places[at] : map.add(rows.ids[at], own_part_of(rows.ids[at]), step);
      map.set_last_use(place, step);
      filled.push_back(place);
    }
    records.clear(filled);
    for (int slot = 0; slot < std::ssize(rows.slots) && !filled.empty(); ++slot)
      records.values.scatter(filled, slot, rows.slot(slot));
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
      rows_, [&](const RowsVisitor& visit) { saved.read_rows(share_.table, share_.parts, slots, visit); },
      progressed);
  load_records(
      waiting_, [&](const RowsVisitor& visit) { saved.read_waiting(share_.table, share_.parts, visit); },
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
    const Index each = records->values.form().all_words() * kFloatBytes + 2 * kIdBytes;
    bytes.whole += records->map.size() * each;
    if (const auto& changes = records->changes)
      bytes.delta = bytes.delta.value_or(0) + changes->rows() * each + changes->dropped() * kIdBytes;
  }
  return bytes;
}

// A frozen row has the map's header, and then the values.
void HashedRows::add_records(Snapshot& snapshot, Records& records, const IdFields& names, bool as_delta) {
  constexpr Index kHeader = IdMap::kHeaderFloats;
  const IdMap& map = records.map;
  const auto peek = [this, &records](Ids places, Range cols, Matrix out) {
    const Index header = cols.first == 0 ? kHeader : 0;
    if (header > 0) peek_rows(share_.device, records.map.with_headers(), places, out.col_range({0, header}));
    records.values.peek(places, {cols.first + header - kHeader, cols.count - header},
                        out.col_range({header, cols.count - header}));
  };
  const auto prepare = [&records](Ids places, Range cols) {
    if (cols.end() > kHeader) records.values.wait_for_disk(places);
  };
  records.frozen =
      snapshot.freeze({map.records().rows, kHeader + records.values.form().all_floats(), peek, prepare});
  FrozenRows* const matrix = records.frozen.lock().get();
  FrozenRecords frozen{.names = names,
                       .matrix = matrix,
                       .changes = as_delta ? std::move(records.changes) : nullptr,
                       .run = as_delta ? 1 : map.run()};
  for (const Range cols : records.values.form().floats)
    frozen.fields.push_back({kHeader + cols.first, cols.count});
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
  add_records(snapshot, rows_, kRowFields, as_delta);
  if (as_delta || waiting_.map.size() > 0) add_records(snapshot, waiting_, kWaitingFields, as_delta);
}

// Each row that is made may push another out.
Index HashedRows::bytes_to_keep(Index rows, Index step) const {
  Index bytes = 0;
  for (const Records* records : {&rows_, &waiting_}) {
    const auto frozen = records->frozen.lock();
    if (!frozen) continue;
    // It is asked again and again while the update waits.
    auto& [counted_for, idle] = records->idle;
    if (std::exchange(counted_for, step) != step) {
      idle = 0;
      const IdMap& map = records->map;
      for (const Index part : share_.parts) {
        for (auto place = map.first_of(part); place != IdMap::kNowhere && is_idle(map, place, low_word(step));
             place = map.after(place))
          ++idle;
      }
    }
    bytes += frozen->bytes_to_keep((drops_rows() ? 2 : 1) * rows + idle);
  }
  return bytes;
}

}  // namespace congru
