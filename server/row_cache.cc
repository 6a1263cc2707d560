#include "server/row_cache.h"

#include <algorithm>

namespace congru {
namespace {

constexpr std::uint8_t kMostUses = 3;
constexpr Index kVisitedAtOnce = 2048;
constexpr std::size_t kAhead = 16;

void begin_reading(const RowFile& file, std::initializer_list<const std::vector<RowFile::Transfer>*> lists) {
  std::vector<Index> places;
  for (const auto* list : lists)
    std::ranges::transform(*list, std::back_inserter(places), &RowFile::Transfer::place);
  if (places.size() > 1) file.begin_reading(places);
}

}  // namespace

RowCache::RowCache(const Path& folder, Index floats, std::function<void()> has_grown)
    : floats_(floats), file_(folder, floats), has_grown_(std::move(has_grown)) {}

bool RowCache::reserve(Index places) {
  const Index before = this->places();
  if (places <= before) return true;
  if (places >= kOnDisk)
    throw Error("one server can hold no more than {} rows of a table; add servers", kOnDisk - 1);
  Index wanted = std::clamp<Index>(before + before / 32, places, kOnDisk - 1);
  if (!file_.reserve({before, wanted - before}) && !file_.reserve({before, (wanted = places) - before}))
    return false;
  {
    const std::lock_guard lock(mutex_);
    frame_of_.grow(places_ = wanted);
    std::fill_n(&frame_of_[before], wanted - before, kOnDisk);
  }
  has_grown_();
  return true;
}

void RowCache::set_memory(Index bytes) {
  const std::lock_guard lock(mutex_);
  capacity_ = std::max(kFewestFrames, bytes / (floats_ * kFloatBytes + Index{sizeof(Frame)}));
  if (capacity_ >= std::ssize(frames_)) return;
  writes_.clear();
  for (Index frame = capacity_; frame < std::ssize(frames_); ++frame) evict(frame);
  begin_reading(file_, {&writes_});
  file_.write(writes_);
  frames_.resize(capacity_);
  memory_.release_from(capacity_ * floats_);
  std::erase_if(victims_, [&](Index frame) { return frame >= capacity_; });
}

// At most half of the frames are pinned.
Index RowCache::choose_victim() {
  while (true) {
    hand_ = hand_ + 1 < std::ssize(frames_) ? hand_ + 1 : 0;
    Frame& frame = frames_[hand_];
    if (frame.uses == 0 && !frame.is_pinned) return hand_;
    if (frame.uses > 0) --frame.uses;
  }
}

void RowCache::evict(Index frame) {
  frame_of_[frames_[frame].place] = kOnDisk;
  if (frames_[frame].is_dirty) writes_.push_back({frames_[frame].place, frames().row(frame)});
}

Index RowCache::free_frame() {
  if (std::ssize(frames_) < capacity_) {
    frames_.emplace_back();
    return std::ssize(frames_) - 1;
  }
  const auto is_spared = [&](Index frame) { return frames_[frame].uses > 0 || frames_[frame].is_pinned; };
  while (!victims_.empty() && is_spared(victims_.front())) victims_.pop_front();
  if (victims_.empty()) victims_.push_back(choose_victim());
  const Index frame = victims_.front();
  victims_.pop_front();
  evict(frame);
  return frame;
}

void RowCache::bring_in(Ids places, Use use) {
  visited_.resize(places.size());
  for (std::size_t at = 0; at < places.size(); ++at) {
    if (at + kAhead < places.size()) __builtin_prefetch(&frame_of_[places[at + kAhead]]);
    if ((visited_[at] = frame_of_[places[at]]) != kOnDisk) __builtin_prefetch(&frames_[visited_[at]]);
  }
  for (const Index number : visited_) {
    if (number == kOnDisk) continue;
    Frame& frame = frames_[number];
    frame.is_pinned = true;
    if (use == Use::kRead && frame.uses < kMostUses) ++frame.uses;
  }
  reads_.clear();
  writes_.clear();
  memory_.grow(std::min(capacity_, std::ssize(frames_) + std::ssize(places)) * floats_);
  for (std::size_t at = 0; at < places.size(); ++at) {
    if (visited_[at] != kOnDisk) continue;
    if (frame_of_[places[at]] == kOnDisk) {
      const Index frame = free_frame();
      frames_[frame] = {
          .place = static_cast<Number>(places[at]), .is_fresh = use != Use::kCreate, .is_pinned = true};
      frame_of_[places[at]] = static_cast<Number>(frame);
      if (use != Use::kCreate) reads_.push_back({places[at], frames().row(frame)});
    }
    visited_[at] = frame_of_[places[at]];
  }
  // To write part of a page, the system must read it.
  begin_reading(file_, {&reads_, &writes_});
  file_.write(writes_);
  file_.read(reads_);
  for (const Index frame : use == Use::kCreate ? Ids(visited_) : Ids{})
    std::fill_n(frames().row(frame), floats_, 0.0F);
}

// Most rows that come from the disk are updated once. They are written at once, while the system has their
// pages.
void RowCache::leave(Use use) {
  writes_.clear();
  for (const Index number : visited_) {
    Frame& frame = frames_[number];
    frame.is_pinned = false;
    if (use == Use::kRead) continue;
    frame.is_dirty = !std::exchange(frame.is_fresh, false) || use != Use::kUpdate;
    if (!frame.is_dirty) writes_.push_back({frame.place, frames().row(number)});
  }
  file_.write(writes_);
}

void RowCache::visit(Ids places, Use use, const Work& work) {
  const Index each = std::min(kVisitedAtOnce, capacity_ / 2);
  for (Index first = 0; first < std::ssize(places); first += each) {
    const Range part = chunk(std::ssize(places), first, each);
    const std::lock_guard lock(mutex_);
    bring_in(places.subspan(first, part.count), use);
    work(part, visited_);
    leave(use);
  }
}

void RowCache::peek(Ids places, Range cols, Matrix out) const {
  const std::lock_guard lock(mutex_);
  std::vector<float> whole(
      std::ranges::count(places, kOnDisk, [&](Index place) { return frame_of_[place]; }) * floats_);
  std::vector<RowFile::Transfer> reads;
  std::vector<const float*> rows;
  for (const Index place : places) {
    const bool is_on_disk = frame_of_[place] == kOnDisk;
    if (is_on_disk) reads.push_back({place, &whole[reads.size() * floats_]});
    rows.push_back(is_on_disk ? reads.back().row : frames().row(frame_of_[place]));
  }
  begin_reading(file_, {&reads});
  file_.read(reads);
  for (Index at = 0; at < out.rows; ++at) std::copy_n(rows[at] + cols.first, cols.count, out.row(at));
}

std::vector<Index> RowCache::pages_needed(Ids places, Index new_rows) {
  std::vector<Index> needed;
  for (std::size_t at = 0; at < places.size(); ++at) {
    if (at + kAhead < places.size()) __builtin_prefetch(&frame_of_[places[at + kAhead]]);
    if (frame_of_[places[at]] == kOnDisk) needed.push_back(places[at]);
  }
  const Index lacking = std::ssize(frames_) + std::ssize(needed) + new_rows - capacity_;
  for (Index count = 0; count < lacking && std::ssize(victims_) < std::ssize(frames_) / 4; ++count) {
    const Frame& victim = frames_[victims_.emplace_back(choose_victim())];
    if (victim.is_dirty) needed.push_back(victim.place);
  }
  return needed;
}

}  // namespace congru
