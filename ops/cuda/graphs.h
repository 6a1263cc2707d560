#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "ops/cuda/fast_paths.h"
#include "ops/cuda/stream.h"

namespace congru::cuda {

// A kernel or a library call that has been recorded. It must not wait, allocate, or copy to or from the host.
struct Command {
  std::function<void(cudaStream_t)> launch;
  // If its results do not depend on its grid: the blocks that it would like.
  Index any_blocks = 0;
  bool fits_a_graph = true;
};

// Launches commands as one CUDA graph, which spares the host all but one launch when they come again.
//
// The first time is a graph too. So a step takes the same way in a resumed run as in an unbroken one.
class Graphs {
 public:
  Graphs(Stream& stream, FastPaths& fast_paths) : stream_(stream), fast_paths_(fast_paths) {}

  // `key` has all that the commands give to CUDA, but for `any_blocks`.
  void launch(std::string_view key, std::span<const Command> commands);
  void clear() { graphs_.clear(); }

 private:
  using Executable = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;
  struct Graph {
    std::vector<Command> commands;  // They own the descriptors that it uses.
    Executable executable;          // Null if a library refuses to be captured.
    Index last_use = 0;
  };

  Executable capture(std::span<const Command> commands);

  Stream& stream_;
  FastPaths& fast_paths_;
  std::map<std::string, Graph, std::less<>> graphs_;
  Index uses_ = 0;
};

}  // namespace congru::cuda
