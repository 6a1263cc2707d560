#pragma once

#include <condition_variable>
#include <mutex>

#include "base/error.h"
#include "ops/matrix.h"

namespace congru {

// Thrown at the threads that waited for one that failed. That one's error is the one to report.
class Abandoned : public Error {
 public:
  Abandoned() : Error("another replica failed") {}
};

// A barrier that a failing thread can break.
class Rendezvous {
 public:
  explicit Rendezvous(Index threads) : threads_(threads) {}

  void meet() {
    std::unique_lock lock(mutex_);
    const Index meeting = arrivals_++ / threads_;
    const auto complete = [&] { return arrivals_ / threads_ > meeting; };
    if (complete()) changed_.notify_all();
    changed_.wait(lock, [&] { return complete() || abandoned_; });
    if (abandoned_) throw Abandoned();
  }

  void abandon() {
    const std::lock_guard lock(mutex_);
    abandoned_ = true;
    changed_.notify_all();
  }

 private:
  Index threads_;
  std::mutex mutex_;
  std::condition_variable changed_;
  Index arrivals_ = 0;
  bool abandoned_ = false;
};

}  // namespace congru
