#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <thread>

namespace congru {

// Runs calls one at a time, in the order in which they come: on a thread of its own, or on the caller's if
// nothing is ahead of them. It finishes them all before it goes.
class CallQueue {
 public:
  // These run between calls, and do not throw. Any thread may call `wake`.
  struct Chores {
    std::function<void()> periodic;  // About ten times a second.
    // While a call has left something under way, `drive` is called again and again. It waits for a moment,
    // unless `wake` ends that.
    std::function<bool()> has_work;
    std::function<void()> drive;
    std::function<void()> wake;
  };

  explicit CallQueue(Chores chores)
      : chores_(std::move(chores)), thread_([this](const std::stop_token& stop) { run(stop); }) {}

  std::future<void> add(std::packaged_task<void()> call);
  // It returns false, and does nothing, if the call would have to wait. Handing a call over takes longer than
  // most calls do.
  template <class Call>
  bool try_here(const Call& call) {
    if (!try_to_begin()) return false;
    try {
      call();
    } catch (...) {
      end_turn();
      throw;
    }
    end_turn();
    return true;
  }

 private:
  static constexpr std::chrono::milliseconds kPeriod{100};

  bool try_to_begin();
  void end_turn();
  void run(const std::stop_token& stop);

  Chores chores_;
  std::chrono::steady_clock::time_point periodic_due_;  // For whoever has the turn.
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<std::packaged_task<void()>> calls_;
  bool is_taken_ = false;
  bool has_work_ = false;
  std::jthread thread_;
};

}  // namespace congru
