#include "ops/cuda/graphs.h"

#include "ops/error.h"

namespace congru::cuda {

void Graphs::run(const Key& key, const std::function<void()>& work) {
  constexpr std::size_t kMostGraphs = 16;
  if (graphs_.size() == kMostGraphs && !graphs_.contains(key)) clear();
  const auto [found, fresh] = graphs_.try_emplace(key);
  Graph& graph = found->second;
  if (!fresh && !graph && capturable_) {
    graph = capture(work);
    capturable_ = graph != nullptr;
    if (!capturable_)
      fmt::print(stderr, "warning: cuDNN's GRU cannot be captured as a CUDA graph, so it runs more slowly\n");
  }
  if (!graph) return work();
  check(cudaGraphLaunch(graph.get(), stream_.get()), "cudaGraphLaunch");
}

// Nothing runs meanwhile, so after a failure the work can still be done directly, where a real fault shows
// again.
Graphs::Graph Graphs::capture(const std::function<void()>& work) {
  cudaStream_t stream = stream_.get();
  // Other replicas' threads may allocate meanwhile.
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "cudaStreamBeginCapture");
  bool whole = true;
  try {
    work();
  } catch (const Error&) {
    whole = false;
  }
  cudaGraph_t captured = nullptr;
  whole &= cudaStreamEndCapture(stream, &captured) == cudaSuccess;
  const Owned<cudaGraph_t, cudaGraphDestroy> recipe(captured);
  cudaGraphExec_t graph = nullptr;
  if (whole && cudaGraphInstantiate(&graph, captured) == cudaSuccess) return Graph(graph);
  static_cast<void>(cudaGetLastError());
  return nullptr;
}

}  // namespace congru::cuda
