#pragma once

#include <atomic>
#include <chrono>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "ops/matrix.h"

namespace congru::cpu {

// Runs independent tasks on the calling thread and some helpers, with denormals flushed. Each thread starts
// on its own share, so that it meets the same data in every round, and then takes what the others have left.
// So a round never waits for a helper that has not started.
class ThreadPool {
 public:
  // After a round, helpers look out for the next one for `awake`, and then sleep.
  ThreadPool(int threads, std::chrono::microseconds awake);
  ThreadPool(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return static_cast<int>(shares_.size()); }

  // Calls work(task, thread) for every task below `tasks`, and rethrows an exception of any of them.
  template <class Work>
  void run(Index tasks, const Work& work) {
    run_round(tasks, &work, [](const void* closure, Index task, int thread) {
      (*static_cast<const Work*>(closure))(task, thread);
    });
  }

 private:
  using Call = void (*)(const void* closure, Index task, int thread);

  struct alignas(64) Share {
    std::atomic<Index> next = 0;
    Index end = 0;
  };

  void run_round(Index tasks, const void* closure, Call call);
  void take_tasks(int thread) noexcept;
  void help(int thread);
  void stop();

  std::chrono::microseconds awake_;
  std::vector<Share> shares_;
  const void* closure_ = nullptr;
  Call call_ = nullptr;
  std::atomic<unsigned> round_ = 0;  // Odd while helpers may join.
  std::atomic<int> helping_ = 0;
  std::atomic<bool> stopping_ = false;
  std::mutex error_mutex_;
  std::exception_ptr error_;
  std::vector<std::thread> helpers_;
};

}  // namespace congru::cpu
