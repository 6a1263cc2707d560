#pragma once

#include <array>
#include <boost/context/fiber.hpp>
#include <functional>
#include <map>
#include <vector>

#include "tests/emulator/kernels.h"

namespace congru::emulator {

// Runs the threads of one block, or of one cluster of blocks, as fibers. A warp goes on until all its threads
// wait or have ended, and only then does another warp start. So a missing barrier always shows.
class BlockRunner {
 public:
  static constexpr unsigned kMostBlocks = 16;

  // Calls `body` for each thread of that many blocks. `order` decides the order of the blocks, of their warps
  // and of those warps' lanes.
  void run(unsigned blocks, dim3 size, std::uint64_t order, const std::function<void()>& body);

  // These are for the running thread.
  uint3 thread_index() const { return current_->index; }
  unsigned block_in_cluster() const { return current_->number / kMostThreads; }
  bool is_on_own_stack(std::uintptr_t address) const {
    return current_->stack_top - address < kStackBytes / 2;
  }
  void barrier();
  void cluster_barrier();
  // Waits until another thread calls `wake` with that address.
  void sleep_on(const void* address);
  void wake(const void* address);
  bool has_ended(unsigned block) const { return unfinished_[block] == 0; }
  std::uint64_t exchange(unsigned members, std::uint64_t value, int lane_mask);

 private:
  using Fiber = boost::context::fiber;
  static constexpr std::size_t kStackBytes = 1 << 17;
  static constexpr unsigned kWarp = 32;
  static constexpr unsigned kMostThreads = 1024;

  struct Thread {
    unsigned number = 0;  // Each block's begin at a multiple of kMostThreads.
    uint3 index{};
    Fiber suspended;
    std::uintptr_t stack_top = 0;
    std::uint64_t offered = 0;
    std::uint64_t received = 0;
    unsigned source = 0;  // The thread whose offer it wants.
  };

  void number_threads(dim3 size);
  Fiber run_threads(Fiber previous);
  void release_complete_barriers();
  void wait_in(std::vector<Thread*>& barrier);
  // Goes on with the next thread that is ready, and leaves the present fiber in `slot`.
  void switch_away(Fiber& slot);

  const std::function<void()>* body_ = nullptr;
  dim3 size_{0};
  std::array<Thread, std::size_t{kMostBlocks} * kMostThreads> threads_;
  Thread* current_ = nullptr;
  std::array<std::size_t, kMostBlocks> unfinished_{};
  std::size_t all_unfinished_ = 0;
  std::vector<Thread*> ready_;  // The last runs next.
  std::array<std::vector<Thread*>, kMostBlocks> at_barrier_;
  std::vector<Thread*> at_cluster_barrier_;
  std::map<const void*, std::vector<Thread*>> asleep_;
  std::array<std::vector<Thread*>, kMostBlocks * kMostThreads / kWarp> at_exchange_;  // By warp.

  Fiber caller_;
  std::vector<Fiber> idle_;
  std::size_t fibers_made_ = 0;
  Fiber* slot_for_previous_ = nullptr;
};

}  // namespace congru::emulator
