#include "library/call_queue.h"

#include <utility>

namespace congru {

std::future<void> CallQueue::add(std::packaged_task<void()> call) {
  std::future<void> result = call.get_future();
  const std::lock_guard lock(mutex_);
  calls_.push_back(std::move(call));
  changed_.notify_one();
  if (has_work_) chores_.wake();
  return result;
}

bool CallQueue::try_to_begin() {
  const std::lock_guard lock(mutex_);
  return calls_.empty() && !has_work_ && !std::exchange(is_taken_, true);
}

void CallQueue::end_turn() {
  if (const auto now = std::chrono::steady_clock::now(); now >= periodic_due_) {
    chores_.periodic();
    periodic_due_ = now + kPeriod;
  }
  const bool has_work = chores_.has_work();
  const std::lock_guard lock(mutex_);
  is_taken_ = false;
  has_work_ = has_work;
  if (has_work || !calls_.empty()) changed_.notify_one();
}

void CallQueue::run(const std::stop_token& stop) {
  while (true) {
    std::unique_lock lock(mutex_);
    const bool is_needed =
        changed_.wait_for(lock, stop, kPeriod, [&] { return !is_taken_ && (has_work_ || !calls_.empty()); });
    if (!is_needed && stop.stop_requested()) return;
    if (std::exchange(is_taken_, true)) continue;
    std::packaged_task<void()> call;
    if (!calls_.empty()) {
      call = std::move(calls_.front());
      calls_.pop_front();
    }
    lock.unlock();
    if (is_needed) call.valid() ? call() : chores_.drive();
    end_turn();
  }
}

}  // namespace congru
