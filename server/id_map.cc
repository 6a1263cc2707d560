#include "server/id_map.h"

#include <sys/mman.h>

#include <algorithm>
#include <memory>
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

IdMap::IdMap(Index floats, Index lists)
    : stride_(kHeaderFloats + floats), slots_(kFewestSlots), lists_(lists) {}

// The id's slot, or the empty one at which the search for it ends.
std::size_t IdMap::slot_of(Index id) const {
  const std::uint32_t tag = tag_of(id);
  std::size_t at = home_of(tag);
  while (slots_[at].place != kNowhere && (slots_[at].tag != tag || id_at(slots_[at].place) != id))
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
      __builtin_prefetch(&slots_[std::min(home + 7, slots_.size() - 1)]);
    }
    if (next < kAhead) continue;
    Place& place = places[next - kAhead];
    std::size_t slot = home_of(place);
    while (slots_[slot].place != kNowhere && slots_[slot].tag != place) slot = next_slot(slot);
    place = slots_[slot].place;
  }
  // Without a branch, which would be guessed wrongly and keep the fetches from overlapping.
  for (const Place place : std::span(places).first(size_ > 0 ? count : 0))
    prefetch_row(memory_.data() + (place == kNowhere ? 0 : place) * stride_, kHeaderFloats + floats_needed);
  for (Index at = 0; at < count; ++at) {
    if (places[at] != kNowhere && id_at(places[at]) != ids[at]) places[at] = slots_[slot_of(ids[at])].place;
  }
}

void IdMap::insert(Slot slot) {
  std::size_t at = home_of(slot.tag);
  while (slots_[at].place != kNowhere) at = next_slot(at);
  slots_[at] = slot;
}

IdMap::Place IdMap::new_place() {
  if (free_ != kNowhere) return std::exchange(free_, Place{header(free_).next});
  memory_.grow((places_used_ + 1) * stride_);
  return static_cast<Place>(places_used_++);
}

// On huge pages, since each search goes to another part of them.
std::vector<IdMap::Slot> IdMap::empty_slots(std::size_t count) {
  std::vector<Slot> slots;
  slots.reserve(count);
  void* first = slots.data();
  std::size_t bytes = count * sizeof(Slot);
  if (std::align(kHugePageBytes, kHugePageBytes, first, bytes))
    ::madvise(first, bytes - bytes % kHugePageBytes, MADV_HUGEPAGE);
  slots.resize(count);
  return slots;
}

IdMap::Place IdMap::add(Index id, Index list, std::uint32_t now) {
  if (size_ == kMostRecords)
    throw Error("one server holds {} rows of a table, and can hold no more; add servers", size_);
  if (5 * ++size_ > 4 * std::ssize(slots_)) {
    for (const Slot& slot :
         std::exchange(slots_, empty_slots(std::min<std::size_t>(slots_.size() * 3 / 2, kNowhere)))) {
      if (slot.place != kNowhere) insert(slot);
    }
  }
  const Place place = new_place();
  insert({tag_of(id), place});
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
    return to >= from ? to - from : to + slots_.size() - from;
  };
  std::size_t gap = slot_of(id_at(place));
  for (std::size_t at = next_slot(gap); slots_[at].place != kNowhere; at = next_slot(at)) {
    if (distance(home_of(slots_[at].tag), at) < distance(gap, at)) continue;
    slots_[gap] = slots_[at];
    gap = at;
  }
  slots_[gap] = {};
  unlink(place, list);
  header(place).previous = kRemoved;
  header(place).next = std::exchange(free_, place);
  --size_;
}

void IdMap::clear() {
  places_used_ = size_ = 0;
  free_ = kNowhere;
  slots_.assign(kFewestSlots, {});
  lists_.assign(lists_.size(), {});
}

}  // namespace congru
