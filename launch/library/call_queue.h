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
  // `idle` runs there too, whenever no call has come for a tenth of a second.
  explicit CallQueue(std::function<void()> idle)
      : idle_(std::move(idle)), thread_([this](const std::stop_token& stop) { run(stop); }) {}

  std::future<void> add(std::packaged_task<void()> call) {
    std::future<void> result = call.get_future();
    const std::lock_guard lock(mutex_);
    calls_.push_back(std::move(call));
    added_.notify_one();
    return result;
  }

 private:
  void run(const std::stop_token& stop) {
    while (true) {
      std::unique_lock lock(mutex_);
      std::packaged_task<void()> call;
      if (added_.wait_for(lock, stop, std::chrono::milliseconds(100), [&] { return !calls_.empty(); })) {
        call = std::move(calls_.front());
        calls_.pop_front();
      } else if (stop.stop_requested()) {
        return;
      }
      lock.unlock();
      call.valid() ? call() : idle_();
    }
  }

  std::function<void()> idle_;
  std::mutex mutex_;
  std::condition_variable_any added_;
  std::deque<std::packaged_task<void()>> calls_;
  std::jthread thread_;
};

}  // namespace congru
