#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <thread>

namespace congru {

// Runs calls on a thread of its own, in the order in which they come. It finishes them all before it goes.
class CallQueue {
 public:
  // `idle_work` runs there too, between calls, about ten times a second.
  explicit CallQueue(std::function<void()> idle_work)
      : idle_work_(std::move(idle_work)), thread_([this](const std::stop_token& stop) { run(stop); }) {}

  std::future<void> add(std::packaged_task<void()> call) {
    std::future<void> result = call.get_future();
    const std::lock_guard lock(mutex_);
    calls_.push_back(std::move(call));
    added_.notify_one();
    return result;
  }

 private:
  void run(const std::stop_token& stop) {
    constexpr std::chrono::milliseconds kPeriod{100};
    for (auto due = std::chrono::steady_clock::now() + kPeriod;;) {
      std::unique_lock lock(mutex_);
      std::packaged_task<void()> call;
      if (added_.wait_until(lock, stop, due, [&] { return !calls_.empty(); })) {
        call = std::move(calls_.front());
        calls_.pop_front();
      } else if (stop.stop_requested()) {
        return;
      }
      lock.unlock();
      if (call.valid()) call();
      if (std::chrono::steady_clock::now() < due) continue;
      idle_work_();
      due = std::chrono::steady_clock::now() + kPeriod;
    }
  }

  std::function<void()> idle_work_;
  std::mutex mutex_;
  std::condition_variable_any added_;
  std::deque<std::packaged_task<void()>> calls_;
  std::jthread thread_;
};

}  // namespace congru
