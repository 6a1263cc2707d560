#pragma once

#include <functional>
#include <map>
#include <vector>

#include "ops/cuda/fast_paths.h"
#include "ops/cuda/stream.h"

namespace congru::cuda {

// Replays work that recurs with the same arguments as one CUDA graph, which spares the host its many
// launches. The work must not wait, copy to or from the host, or allocate after its first time.
class Graphs {
 public:
  // All addresses and sizes that the work depends on.
  using Key = std::vector<std::uintptr_t>;

  Graphs(Stream& stream, FastPaths& fast_paths)
      : stream_(stream), fast_paths_(fast_paths), capturing_(fast_paths.allows(FastPath::kGraphs)) {}

  // Directly the first time, and where the libraries cannot be captured.
  void run(const Key& key, const std::function<void()>& work);

 private:
  using Graph = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

  Graph capture(const std::function<void()>& work);

  Stream& stream_;
  FastPaths& fast_paths_;
  bool capturing_;
  std::map<Key, Graph> graphs_;  // Null for work that has come once.
};

}  // namespace congru::cuda
