#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "library/rank_parameters.h"

namespace congru {

// One entry of a program's pull. Without rows, it takes the whole parameter.
struct Wanted {
  ParameterId parameter = 0;
  std::optional<Ids> rows;
  std::span<float> out;
  bool known_only = false;
  int slot = kWeightSlot;
};

// One pull of a program, from its call until all has arrived. A large one takes several requests, so that it
// needs little more memory than its result.
class Reading {
 public:
  // Room in which ids are sorted, and their rows wait. It is kept for later pulls.
  struct Room {
    RowIndex index;
    std::vector<float> rows;
  };
  using SpareRooms = std::vector<std::unique_ptr<Room>>;

  Reading(std::vector<Wanted> wanted, SpareRooms& spare, std::function<void()> on_done)
      : wanted_(std::move(wanted)), spare_(&spare), on_done_(std::move(on_done)) {}

  // It asks for, or takes in, what it can, and never waits. It calls `on_done` before it returns kArrived.
  PullState advance(RankParameters& parameters, const Slice& slice);
  // The present request is void.
  void ask_again() { fetch_.reset(); }
  bool writes_to(std::span<const float> memory) const;

 private:
  struct Part {
    Wanted wanted;
    std::unique_ptr<Room> room;  // Unless its ids ascend, or it is dense.
  };

  void choose_parts(const Layout& layout);
  void add_rows(Wanted wanted, Range rows, Index cols);
  void ask(RankParameters& parameters, const Slice& slice);
  void finish_parts(RankParameters& parameters);

  std::vector<Wanted> wanted_;
  SpareRooms* spare_;
  std::function<void()> on_done_;
  std::size_t next_ = 0;  // Of `wanted_`, with the next.
  Index next_row_ = 0;
  std::vector<Part> parts_;  // Of the present request.
  std::optional<Fetch> fetch_;
};

}  // namespace congru
