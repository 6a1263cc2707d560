#include "ops/cuda/graphs.h"

#include <algorithm>

#include "base/error.h"

namespace congru::cuda {

void Graphs::launch(std::string_view key, std::span<const Command> commands) {
  // Ragged batches have a few hundred shapes. The limit mostly drops graphs whose buffers have moved.
  constexpr std::size_t kMostGraphs = 512;
  const auto has_enough_blocks = [](const Command& captured, const Command& wanted) {
    return 2 * captured.any_blocks >= wanted.any_blocks;
  };
  cudaStream_t stream = stream_.get();
  auto found = graphs_.find(key);
  if (found == graphs_.end() || !std::ranges::equal(found->second.commands, commands, has_enough_blocks)) {
    if (graphs_.size() == kMostGraphs)
      graphs_.erase(
          std::ranges::min_element(graphs_, {}, [](const auto& one) { return one.second.last_use; }));
    found =
        graphs_
            .insert_or_assign(std::string(key), Graph{{commands.begin(), commands.end()}, capture(commands)})
            .first;
  }
  Graph& graph = found->second;
  graph.last_use = ++uses_;
  if (graph.executable) return check(cudaGraphLaunch(graph.executable.get(), stream), "cudaGraphLaunch");
  for (const Command& command : commands) command.launch(stream);
}

// Nothing runs meanwhile, so after a failure the work can still be done directly, where a real fault shows
// again.
Graphs::Executable Graphs::capture(std::span<const Command> commands) {
  cudaStream_t stream = stream_.get();
  // Other replicas' threads may allocate meanwhile.
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "cudaStreamBeginCapture");
  std::string refusal;
  try {
    for (const Command& command : commands) command.launch(stream);
  } catch (const Error& error) {
    refusal = error.what();
  }
  cudaGraph_t captured = nullptr;
  cudaError_t status = cudaStreamEndCapture(stream, &captured);
  const Owned<cudaGraph_t, cudaGraphDestroy> recipe(captured);
  cudaGraphExec_t graph = nullptr;
  if (refusal.empty() && status == cudaSuccess) status = cudaGraphInstantiate(&graph, captured);
  if (graph != nullptr) return Executable(graph);
  static_cast<void>(cudaGetLastError());
  // If it is the GPU that has failed, this throws.
  stream_.wait();
  fast_paths_.report_refusal(FastPath::kGraphs, refusal.empty() ? cudaGetErrorString(status) : refusal);
  return nullptr;
}

}  // namespace congru::cuda
