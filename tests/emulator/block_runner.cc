#include "tests/emulator/block_runner.h"

#include <bit>

#include "tests/emulator/memory.h"
#include "tests/emulator/misuse.h"

namespace congru::emulator {

void BlockRunner::number_threads(dim3 size) {
  if (size.x == size_.x && size.y == size_.y && size.z == size_.z) return;
  size_ = size;
  for (unsigned block = 0; block < kMostBlocks; ++block) {
    for (unsigned number = 0; number < size.x * size.y * size.z; ++number) {
      Thread& thread = threads_[block * kMostThreads + number];
      thread.number = block * kMostThreads + number;
      thread.index = {number % size.x, number / size.x % size.y, number / size.x / size.y};
    }
  }
}

void BlockRunner::run(unsigned blocks, dim3 size, std::uint64_t order, const std::function<void()>& body) {
  number_threads(size);
  const unsigned count = size.x * size.y * size.z;
  const unsigned warps = (count + kWarp - 1) / kWarp;
  for (unsigned turn = 0; turn < blocks * warps; ++turn) {
    const unsigned place =
        (((order & 1U) == 0 ? turn : blocks * warps - turn) + (order >> 8U)) % (blocks * warps);
    for (unsigned lane = 0; lane < kWarp; ++lane) {
      const unsigned number = place % warps * kWarp + (lane ^ order >> 1U) % kWarp;
      if (number < count) ready_.push_back(&threads_[place / warps * kMostThreads + number]);
    }
  }
  body_ = &body;
  std::fill_n(unfinished_.begin(), blocks, count);
  all_unfinished_ = std::size_t{blocks} * count;
  switch_away(caller_);
  require(all_unfinished_ == 0,
          "{} threads wait for ever: a shuffle's lanes, or a barrier's threads, went other ways",
          all_unfinished_);
  asleep_.clear();
}

// Most threads never wait, so one fiber runs as many as it can.
BlockRunner::Fiber BlockRunner::run_threads(Fiber previous) {
  *slot_for_previous_ = std::move(previous);
  while (true) {
    current_->stack_top = address_of(__builtin_frame_address(0));
    (*body_)();
    --unfinished_[block_in_cluster()];
    --all_unfinished_;
    release_complete_barriers();
    if (!ready_.empty() && !ready_.back()->suspended) {
      current_ = ready_.back();
      ready_.pop_back();
    } else {
      switch_away(idle_.emplace_back());
    }
  }
}

void BlockRunner::switch_away(Fiber& slot) {
  Fiber next;
  if (ready_.empty()) {
    next = std::move(caller_);
  } else {
    current_ = ready_.back();
    ready_.pop_back();
    if (current_->suspended) {
      next = std::move(current_->suspended);
    } else if (!idle_.empty()) {
      next = std::move(idle_.back());
      idle_.pop_back();
    } else {
      // Stacks of one size would all compete for the same lines of the cache.
      next =
          Fiber(std::allocator_arg, boost::context::fixedsize_stack(kStackBytes + ++fibers_made_ % 16 * 256),
                [this](Fiber previous) { return run_threads(std::move(previous)); });
    }
  }
  slot_for_previous_ = &slot;
  Fiber previous = std::move(next).resume();
  *slot_for_previous_ = std::move(previous);
}

// As on a GPU, threads that have ended are not waited for.
void BlockRunner::release_complete_barriers() {
  const auto release = [&](std::vector<Thread*>& barrier, std::size_t threads) {
    if (barrier.size() < threads) return;
    ready_.insert(ready_.end(), barrier.begin(), barrier.end());
    barrier.clear();
  };
  release(at_barrier_[block_in_cluster()], unfinished_[block_in_cluster()]);
  release(at_cluster_barrier_, all_unfinished_);
}

void BlockRunner::wait_in(std::vector<Thread*>& barrier) {
  Thread* const self = current_;
  barrier.push_back(self);
  release_complete_barriers();
  if (!ready_.empty() && ready_.back() == self) return ready_.pop_back();
  switch_away(self->suspended);
}

void BlockRunner::barrier() { wait_in(at_barrier_[block_in_cluster()]); }
void BlockRunner::cluster_barrier() { wait_in(at_cluster_barrier_); }
void BlockRunner::sleep_on(const void* address) { wait_in(asleep_[address]); }

void BlockRunner::wake(const void* address) {
  std::vector<Thread*>& sleepers = asleep_[address];
  ready_.insert(ready_.end(), sleepers.begin(), sleepers.end());
  sleepers.clear();
}

std::uint64_t BlockRunner::exchange(unsigned members, std::uint64_t value, int lane_mask) {
  Thread* const self = current_;
  self->offered = value;
  self->source = self->number ^ static_cast<unsigned>(lane_mask) % kWarp;
  if ((members >> self->number % kWarp & members >> self->source % kWarp & 1U) == 0)
    misuse("a shuffle uses a lane that is not in its mask");
  std::vector<Thread*>& waiting = at_exchange_[self->number / kWarp];
  if (waiting.size() + 1 < (~members == 0 ? kWarp : static_cast<unsigned>(std::popcount(members)))) {
    waiting.push_back(self);
    switch_away(self->suspended);
    return self->received;
  }
  for (Thread* const thread : waiting) thread->received = threads_[thread->source].offered;
  ready_.insert(ready_.end(), waiting.begin(), waiting.end());
  waiting.clear();
  return threads_[self->source].offered;
}

}  // namespace congru::emulator
