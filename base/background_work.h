#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <thread>

namespace congru {

// Long work, done in parts beside a role's own. When this is destroyed, no further part begins.
class BackgroundWork {
 public:
  // `next_part` returns false after the last. Without a thread of its own, each `poll` does one part, so that
  // a simulation can decide the order of everything.
  BackgroundWork(std::function<bool()> next_part, bool own_thread) : next_part_(std::move(next_part)) {
    if (!own_thread) return;
    thread_ = std::jthread([this](const std::stop_token& stop) {
      while (!finished_ && !stop.stop_requested()) do_part();
    });
  }

  // Whether it is finished. It throws what the work has thrown.
  bool poll() {
    if (!thread_.joinable() && !finished_) do_part();
    if (!finished_) return false;
    if (error_) std::rethrow_exception(error_);
    return true;
  }

 private:
  void do_part() {
    try {
      finished_ = !next_part_();
    } catch (...) {
      error_ = std::current_exception();
      finished_ = true;
    }
  }

  std::function<bool()> next_part_;
  std::exception_ptr error_;
  std::atomic<bool> finished_ = false;
  std::jthread thread_;
};

}  // namespace congru
