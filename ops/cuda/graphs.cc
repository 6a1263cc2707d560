#include "ops/cuda/graphs.h"

#include "base/error.h"

namespace congru::cuda {

void Graphs::run(const Key& key, const std::function<void()>& work) {
  // A model needs a few dozen: slices and steps have two sizes each, with or without a state to start from,
  // and gradients have two destinations. The limit only drops those of buffers that have moved since.
  constexpr std::size_t kMostGraphs = 256;
  if (graphs_.size() == kMostGraphs && !graphs_.contains(key)) graphs_.clear();
  const auto [found, fresh] = graphs_.try_emplace(key);
  Graph& graph = found->second;
  if (!fresh && !graph && capturing_) graph = capture(work);
  if (!graph) return work();
  check(cudaGraphLaunch(graph.get(), stream_.get()), "cudaGraphLaunch");
}

// Nothing runs meanwhile, so after a failure the work can still be done directly, where a real fault shows
// again.
Graphs::Graph Graphs::capture(const std::function<void()>& work) {
  cudaStream_t stream = stream_.get();
  // Other replicas' threads may allocate meanwhile.
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "cudaStreamBeginCapture");
  std::string refusal;
  try {
    work();
  } catch (const Error& error) {
    refusal = error.what();
  }
  cudaGraph_t captured = nullptr;
  cudaError_t status = cudaStreamEndCapture(stream, &captured);
  const Owned<cudaGraph_t, cudaGraphDestroy> recipe(captured);
  cudaGraphExec_t graph = nullptr;
  if (refusal.empty() && status == cudaSuccess) status = cudaGraphInstantiate(&graph, captured);
  if (graph != nullptr) return Graph(graph);
  static_cast<void>(cudaGetLastError());
  capturing_ = false;
  fast_paths_.report_refusal(FastPath::kGraphs, refusal.empty() ? cudaGetErrorString(status) : refusal);
  return nullptr;
}

}  // namespace congru::cuda
