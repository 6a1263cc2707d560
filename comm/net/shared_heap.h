#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "base/stopwatch.h"
#include "ops/device.h"

namespace congru {

// Host memory that the other processes of a host can map too. It is one file without a name, which goes with
// the last process that has it, and takes no room in /dev/shm. Any thread may use it.
class SharedHeap final : public Allocator, public std::enable_shared_from_this<SharedHeap> {
 public:
  // How another process finds it.
  struct Name {
    int pid = 0;
    int descriptor = -1;
    std::uint64_t token = 0;
  };
  // Some bytes, in the block of the file that they were allocated with.
  struct Place {
    Range block;
    Range bytes;  // In the block.
  };

  // Null if this process may not have one.
  static std::shared_ptr<SharedHeap> make();
  explicit SharedHeap(Name name) : name_(name) {}
  SharedHeap(const SharedHeap&) = delete;
  ~SharedHeap() override;

  Memory allocate(Index count) override;
  Name name() const { return name_; }
  std::optional<Place> find(std::span<const std::byte> bytes);
  // Gives the system the blocks that have been free for a while, and returns how many it ever has.
  Index trim();

 private:
  struct Spare {
    std::byte* memory;
    Stopwatch since_freed;
  };

  std::byte* map_block(Index bytes);

  Name name_;
  std::mutex mutex_;
  std::map<const std::byte*, Range> blocks_;
  std::deque<Spare> spares_;
  Index size_ = 0;
  Index blocks_trimmed_ = 0;
};

// Another process's heap.
class ForeignHeap {
 public:
  explicit ForeignHeap(SharedHeap::Name name);
  ForeignHeap(const ForeignHeap&) = delete;
  ~ForeignHeap();

  // It is not if the process is out of sight, as in another container.
  bool is_open() const { return descriptor_ >= 0; }
  // A block stays mapped until this goes, or `forget_blocks` is called, and the result has gone too.
  std::shared_ptr<std::byte> map(Range block, bool writable = false);
  void forget_blocks() { blocks_.clear(); }

 private:
  int descriptor_ = -1;
  std::map<std::pair<Index, Index>, std::shared_ptr<std::byte>> blocks_;
};

}  // namespace congru
