#pragma once

#include <functional>
#include <map>
#include <vector>

#include "ops/cuda/stream.h"

namespace congru::cuda {

// Replays work that recurs with the same arguments as one CUDA graph, which spares the host its many
// launches. The work must not wait, copy to or from the host, or allocate after its first time.
class Graphs {
 public:
  // All addresses that the work depends on.
  using Key = std::vector<const void*>;

  explicit Graphs(Stream& stream) : stream_(stream) {}

  // Directly the first time, and where the libraries cannot be captured.
  void run(const Key& key, const std::function<void()>& work);
  // For when anything changes that the keys do not tell apart.
  void clear() { graphs_.clear(); }

 private:
  using Graph = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

  Graph capture(const std::function<void()>& work);

  Stream& stream_;
  std::map<Key, Graph> graphs_;  // Null for work that has come once.
  bool capturable_ = true;
};

}  // namespace congru::cuda
