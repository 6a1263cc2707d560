#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>

#include "base/stopwatch.h"
#include "launch/serve/followed_model.h"

namespace congru {

// Answers requests on its own threads. Each takes all that are waiting, so batches grow with the load, and a
// request that comes alone waits for nothing.
class Batcher {
 public:
  struct Work {
    std::vector<std::string> lines;
    LineOptions options;
    // Exactly one of the two is called, on one of its threads.
    std::function<void(std::span<const Answer>, Index step)> answered;
    std::function<void(const std::exception&)> failed;
    Stopwatch waited;
  };

  // The model must outlive it.
  Batcher(const FollowedModel& model, Index most_waiting);

  // It returns false if too many lines are waiting, or have waited too long.
  bool add(Work work);
  Index waiting() const { return waiting_; }
  Index batches() const { return batches_; }

 private:
  std::vector<Work> take_batch(const std::stop_token& stop);
  void answer(std::span<Work> batch);

  const FollowedModel& model_;
  Index most_waiting_;
  std::atomic<Index> waiting_ = 0;
  std::atomic<Index> batches_ = 0;
  std::mutex mutex_;
  std::condition_variable_any added_;
  std::deque<Work> queue_;
  std::vector<std::jthread> threads_;
};

}  // namespace congru
