#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "job/slice.h"

namespace congru {

// Prepares the batch that is likely to come next on a thread of its own, while the present one is in use.
// The two take turns in the same memory. A wrong guess costs time only.
template <class Batch>
class Prefetcher {
 public:
  using Prepare = std::function<void(const Slice&, Batch&)>;

  explicit Prefetcher(Prepare prepare) : prepare_(std::move(prepare)), thread_([this] { run(); }) {}
  Prefetcher(const Prefetcher&) = delete;
  ~Prefetcher() {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    changed_.notify_all();
    thread_.join();
  }

  // The batch stays valid until the next call.
  const Batch& take(const Slice& slice, const Slice& likely_next) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !busy_; });
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
    if (guess_ == slice) {
      std::swap(present_, next_);
    } else {
      prepare_(slice, present_);
    }
    guess_ = likely_next;
    busy_ = true;
    changed_.notify_all();
    return present_;
  }

  // The likely one, once it is ready, and likewise valid. Nothing if preparing it has failed.
  std::optional<std::pair<Slice, const Batch*>> peek() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !busy_; });
    return guess_ ? std::optional(std::pair<Slice, const Batch*>(*guess_, &next_)) : std::nullopt;
  }

 private:
  void run() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [&] { return busy_ || stopping_; });
      if (stopping_) return;
      try {
        prepare_(*guess_, next_);
      } catch (...) {
        error_ = std::current_exception();
        guess_.reset();
      }
      busy_ = false;
      changed_.notify_all();
    }
  }

  Prepare prepare_;
  Batch present_;
  Batch next_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<Slice> guess_;
  bool busy_ = false;
  bool stopping_ = false;
  std::exception_ptr error_;
  std::thread thread_;
};

}  // namespace congru
