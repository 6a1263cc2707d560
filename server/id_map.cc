#include "server/id_map.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "job/layout.h"
#include "ops/prefetch.h"

namespace congru {
namespace {

constexpr std::size_t kFewestSlots = 1024;
constexpr Index kMostRecords = 3'000'000'000;

std::uint32_t tag_of(Index id) { return static_cast<std::uint32_t>(hash_of_id(id) >> 32U); }

}  // namespace

IdMap::IdMap(Index floats, Index lists, Index run)
    : stride_(kHeaderFloats + floats), run_(run), lists_(lists) {
  move_to_slots(kFewestSlots);
}

// The id's slot, or the empty one at which the search for it ends.
std::size_t IdMap::slot_of(Index id) const {
  const std::uint32_t tag = tag_of(id);
  std::size_t at = home_of(tag);
  while (slots_[at].place() != kNowhere && (slots_[at].tag != tag || id_at(slots_[at].place()) != id))
    at = next_slot(at);
  return at;
}

void IdMap::find_all(Ids ids, std::vector<Place>& places, Index floats_needed) const {
  constexpr Index kAhead = 16;
  const Index count = std::ssize(ids);
  places.resize(count);
  // First by the tags alone, which reads no record. Until its search, an id has its tag for a place.
  for (Index next = 0; next < count + kAhead; ++next) {
    if (next < count) {
      const std::size_t home = home_of(places[next] = tag_of(ids[next]));
      __builtin_prefetch(&slots_[home]);
      __builtin_prefetch(&slots_[std::min(home + 7, slot_count_ - 1)]);
    }
    if (next < kAhead) continue;
    Place& place = places[next - kAhead];
    std::size_t slot = home_of(place);
    while (slots_[slot].place() != kNowhere && slots_[slot].tag != place) slot = next_slot(slot);
    place = slots_[slot].place();
  }
  // Without a branch, which would be guessed wrongly and keep the fetches from overlapping.
  for (const Place place : std::span(places).first(size_ > 0 ? count : 0))
    prefetch_row(memory_.data() + (place == kNowhere ? 0 : place) * stride_, kHeaderFloats + floats_needed);
  for (Index at = 0; at < count; ++at) {
    if (places[at] != kNowhere && id_at(places[at]) != ids[at]) places[at] = slots_[slot_of(ids[at])].place();
  }
}

void IdMap::insert(Slot slot) {
  std::size_t at = home_of(slot.tag);
  while (slots_[at].place() != kNowhere) at = next_slot(at);
  slots_[at] = slot;
}

void IdMap::free_place(Place place, Index list) {
  header(place).previous = kRemoved;
  header(place).next = std::exchange(lists_[owner_of_free(list)].free, place);
}

IdMap::Place IdMap::new_place(Index list) {
  if (Place& free = lists_[owner_of_free(list)].free; free != kNowhere)
    return std::exchange(free, Place{header(free).next});
  const Index first = std::exchange(places_used_, places_used_ + run_);
  memory_.grow(places_used_ * stride_);
  for (Index place = places_used_ - 1; place > first; --place) free_place(place, list);
  return static_cast<Place>(first);
}

// Both are in the order of the tags, so the old ones can go as the new ones fill.
void IdMap::move_to_slots(std::size_t count) {
  constexpr Index kReleasedAtOnce = 1 << 18;
  PagesOf<Slot> old = std::move(slots_);
  slots_.grow(static_cast<Index>(count));
  for (auto left = static_cast<Index>(std::exchange(slot_count_, count)); left-- > 0;) {
    if (old[left].place() != kNowhere) insert(old[left]);
    if (left % kReleasedAtOnce == 0) old.release_from(left);
  }
}

IdMap::Place IdMap::add(Index id, Index list, std::uint32_t now) {
  if (size_ == kMostRecords)
    throw Error("one server holds {} rows of a table, and can hold no more; add servers", size_);
  if (5 * static_cast<std::size_t>(++size_) > 4 * slot_count_)
    move_to_slots(std::min<std::size_t>(slot_count_ * 3 / 2, kNowhere));
  const Place place = new_place(list);
  insert({tag_of(id), ~place});
  header(place) = {id, now};
  std::fill_n(records().row(place), records().cols, 0.0F);
  link(place, list);
  return place;
}

void IdMap::link(Place place, Index list) {
  List& own = lists_[list];
  header(place).previous = own.last;
  header(place).next = kNowhere;
  if (own.last == kNowhere) {
    own.first = place;
  } else {
    header(own.last).next = place;
  }
  own.last = place;
  ++own.size;
}

void IdMap::unlink(Place place, Index list) {
  List& own = lists_[list];
  const Header old = header(place);
  if (old.previous == kNowhere) {
    own.first = old.next;
  } else {
    header(old.previous).next = old.next;
  }
  if (old.next == kNowhere) {
    own.last = old.previous;
  } else {
    header(old.next).previous = old.previous;
  }
  --own.size;
}

void IdMap::use(Place place, Index list, std::uint32_t now) {
  unlink(place, list);
  link(place, list);
  header(place).last_use = now;
}

// Later slots move back into the gap, so that no search ends early and no mark of a removal is needed.
void IdMap::remove(Place place, Index list) {
  const auto distance = [&](std::size_t from, std::size_t to) {
    return to >= from ? to - from : to + slot_count_ - from;
  };
  std::size_t gap = slot_of(id_at(place));
  for (std::size_t at = next_slot(gap); slots_[at].place() != kNowhere; at = next_slot(at)) {
    if (distance(home_of(slots_[at].tag), at) < distance(gap, at)) continue;
    slots_[gap] = slots_[at];
    gap = at;
  }
  slots_[gap] = {};
  unlink(place, list);
  free_place(place, list);
  --size_;
}

void IdMap::clear() {
  places_used_ = size_ = 0;
  slots_.release_from(0);
  slot_count_ = kFewestSlots;
  lists_.assign(lists_.size(), {});
}

}  // namespace congru
