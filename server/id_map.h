#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "ops/matrix.h"
#include "server/pages.h"

namespace congru {

// A hash map from ids to records of floats, on the host. A record keeps its place until it is removed. Each
// is in one of several lists, which are in the order of last use.
class IdMap {
 public:
  using Place = std::uint32_t;
  static constexpr Place kNowhere = ~Place{0};
  static constexpr Index kHeaderFloats = 5;
  static constexpr Index kMostBytesEach = 35;  // Beyond a record's floats.

  struct Key {
    Index id = 0;
    std::uint32_t last_use = 0;
  };

  // With a `run` above 1, each list takes so many places at once, and keeps them, so its records lie
  // together.
  IdMap(Index floats, Index lists, Index run = 1);

  Index size() const { return size_; }
  Index run() const { return run_; }
  // A row for each place. It moves when a record is added.
  Matrix records() const {
    return {memory_.data() + kHeaderFloats, places_used_, stride_ - kHeaderFloats, stride_};
  }
  // The same, with each record's header before it.
  ConstMatrix with_headers() const { return {memory_.data(), places_used_, stride_}; }
  // Nothing, if its record was removed.
  static std::optional<Key> key_in(const float* header) {
    const auto& own = *reinterpret_cast<const Header*>(header);
    return own.previous == kRemoved ? std::nullopt : std::optional(Key{own.id, own.last_use});
  }
  Index id_at(Place place) const { return header(place).id; }
  std::uint32_t last_use(Place place) const { return header(place).last_use; }

  // Each id's place, or kNowhere. The cache misses of several ids overlap. It also fetches the first
  // `floats_needed` of each record into the cache, which holds those of kIdsAtOnce ids.
  static constexpr Index kIdsAtOnce = 512;
  void find_all(Ids ids, std::vector<Place>& places, Index floats_needed = 0) const;
  // The id must be new. Its record is zeros, and last in its list.
  Place add(Index id, Index list, std::uint32_t now);
  Place next_place(Index list) const {
    const Place free = lists_[owner_of_free(list)].free;
    return free != kNowhere ? free : static_cast<Place>(places_used_);
  }
  // The most that it may have once so many are added.
  Index places_with(Index more) const {
    if (run_ == 1) return std::max(places_used_, size_ + more);
    return places_used_ + more + std::min(more, std::ssize(lists_)) * run_;
  }
  // Makes it the last in its list.
  void use(Place place, Index list, std::uint32_t now);
  // Likewise, but it leaves the order alone, which saves time where that is never asked for.
  void set_last_use(Place place, std::uint32_t now) { header(place).last_use = now; }
  void remove(Place place, Index list);
  void clear();

  Index list_size(Index list) const { return lists_[list].size; }
  // kNowhere after the last.
  Place first_of(Index list) const { return lists_[list].first; }
  Place after(Place place) const { return header(place).next; }

 private:
  struct [[gnu::packed, gnu::may_alias]] Header {
    Index id;
    std::uint32_t last_use;
    Place previous;
    Place next;  // Of a removed record: the next free place.
  };
  // The tag decides where the slot belongs, so a search rarely reads another id's record.
  struct Slot {
    std::uint32_t tag = 0;
    Place inverse = 0;  // So that zeros are an empty slot.

    Place place() const { return ~inverse; }
  };
  struct List {
    Place first = kNowhere;
    Place last = kNowhere;
    Place free = kNowhere;
    Index size = 0;
  };
  static_assert(sizeof(Header) == kHeaderFloats * sizeof(float));
  static constexpr Place kRemoved = kNowhere - 1;  // As a record's `previous`.

  Header& header(Place place) const { return *reinterpret_cast<Header*>(memory_.data() + place * stride_); }
  std::size_t home_of(std::uint32_t tag) const { return std::uint64_t{tag} * slot_count_ >> 32U; }
  std::size_t next_slot(std::size_t slot) const { return slot + 1 == slot_count_ ? 0 : slot + 1; }
  std::size_t slot_of(Index id) const;
  void move_to_slots(std::size_t count);
  void insert(Slot slot);
  Index owner_of_free(Index list) const { return run_ > 1 ? list : 0; }
  void free_place(Place place, Index list);
  Place new_place(Index list);
  void link(Place place, Index list);
  void unlink(Place place, Index list);

  Index stride_;
  Index run_;
  PagesOf<float> memory_;
  Index places_used_ = 0;
  Index size_ = 0;
  PagesOf<Slot> slots_;  // Open addressing with linear probing, at most four fifths full.
  std::size_t slot_count_ = 0;
  std::vector<List> lists_;
};

}  // namespace congru
