#pragma once

#include <deque>
#include <functional>
#include <mutex>

#include "ops/matrix.h"
#include "server/pages.h"
#include "server/row_file.h"

namespace congru {

// Rows on disk, by place, of which those in use are in frames in memory. The CLOCK algorithm chooses which
// leave. Only `peek` and `file` are for other threads.
class RowCache {
 public:
  static constexpr Index kBytesEachPlace = 4;
  static constexpr Index kFewestFrames = 16;

  // kCreate makes zeros of them.
  enum class Use : std::uint8_t { kRead, kWrite, kUpdate, kCreate };
  // It gets a part of the places, and their frames.
  using Work = std::function<void(Range part, Ids frames)>;

  RowCache(const Path& folder, Index floats, std::function<void()> has_grown);

  const RowFile& file() const { return file_; }
  Index places() const { return places_; }
  Index disk_bytes() const { return places() * floats_ * kFloatBytes; }
  // For at least so many places. It returns false if the disk lacks the room.
  bool reserve(Index places);
  // For the frames.
  void set_memory(Index bytes);

  // It is valid during a `Work`.
  Matrix frames() const { return {memory_.data(), std::ssize(frames_), floats_}; }
  void visit(Ids places, Use use, const Work& work);
  // It brings no row in.
  void peek(Ids places, Range cols, Matrix out) const;
  // The places whose pages the disk will have to give, for a visit to these and to so many new ones.
  std::vector<Index> pages_needed(Ids places, Index new_rows);

 private:
  using Number = std::uint32_t;
  static constexpr Number kOnDisk = ~Number{0};

  struct Frame {
    Number place = 0;
    std::uint8_t uses = 0;
    bool is_dirty = false;
    bool is_fresh = false;  // It has not been updated since it was read.
    bool is_pinned = false;
  };

  Index choose_victim();
  // It notes in `writes_` what must be written first.
  Index free_frame();
  void evict(Index frame);
  void bring_in(Ids places, Use use);
  void leave(Use use);

  Index floats_;
  RowFile file_;
  std::function<void()> has_grown_;
  mutable std::mutex mutex_;
  Index places_ = 0;
  PagesOf<Number> frame_of_;  // By place.
  std::vector<Frame> frames_;
  PagesOf<float> memory_;
  Index capacity_ = kFewestFrames;
  Index hand_ = 0;
  std::deque<Index> victims_;
  std::vector<Index> visited_;
  std::vector<RowFile::Transfer> reads_;
  std::vector<RowFile::Transfer> writes_;
};

}  // namespace congru
