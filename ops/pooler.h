#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "ops/cpu/kernels.h"
#include "ops/cpu/thread_pool.h"

namespace congru {

// Works on many look-ups at once, with vector instructions and threads. No result depends on their number.
// Any thread may use it; while one has the helpers, the others work alone.
class Pooler {
 public:
  // Calls `work` for each number below `count`. `floats` says how long all that may take.
  void each(Index count, Index floats, int threads, const std::function<void(Index)>& work);
  // For each of them, whether its results are finite.
  std::vector<char> sum(std::span<const RowSums> tasks, int threads);

 private:
  cpu::Kernels kernels_ = cpu::best_kernels();
  std::mutex mutex_;
  std::unique_ptr<cpu::ThreadPool> helpers_;
};

}  // namespace congru
