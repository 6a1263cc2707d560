#include "ops/cuda/cuda_device.h"

#include "base/error.h"
#include "ops/cuda/gru.h"
#include "ops/cuda/gru_by_batch.h"
#include "ops/cuda/long_sequences.h"
#include "ops/cuda/persistent_gru.h"

namespace congru::cuda {

CudaDevice::CudaDevice(int ordinal, Precision precision)
    : precision_(precision),
      stream_(ordinal),
      cudnn_(created<decltype(cudnn_)>(cudnnCreate, "cudnnCreate")),
      products_(*this, queue_, precision) {
  check(cudnnSetStream(cudnn_.get(), stream_.get()), "cudnnSetStream");
}

Memory CudaDevice::allocate(Index count) {
  cudaStream_t stream = stream_.get();
  const Index bytes = count * kFloatBytes;
  void* memory = nullptr;
  const auto try_to_allocate = [&] {
    const cudaError_t status = cudaMalloc(&memory, bytes);
    status == cudaErrorMemoryAllocation ? static_cast<void>(cudaGetLastError()) : check(status, "cudaMalloc");
    return status == cudaSuccess;
  };
  if (!try_to_allocate()) {
    // This frees what only the recorded work still needs.
    queue_.submit();
    if (!try_to_allocate()) {
      throw Error(
          "the GPU is out of memory: {} MiB more were needed. See whether another process uses it; or, with "
          "another --out, lower train.batch or model.hidden, raise train.slices, or move the parameters off "
          "it "
          "with cluster.servers = 1",
          divide_up(bytes, 1 << 20));
    }
  }
  // cudaFree waits for the work that may still use the memory.
  Memory owned(static_cast<float*>(memory),
               [this](float* unused) { queue_.discard(Owned<float*, cudaFree>(unused)); });
  check(cudaMemsetAsync(memory, 0, bytes, stream), "cudaMemsetAsync");
  return owned;
}

void CudaDevice::begin_training(const TrainingPass& pass) {
  queue_.begin_training();
  products_.begin_training(pass);
  output_.set_tokens_vary(pass.is_ragged);
}

void CudaDevice::end_training() {
  products_.end_training();
  output_.set_tokens_vary(false);
  queue_.end_training();
}

// The shapes decide and not a timing, which could choose other bits in the next run.
std::unique_ptr<Gru> CudaDevice::make_gru(const GruShape& shape) {
  const auto make_cudnn_gru = [this, shape] {
    return std::make_unique<LongSequences>(
        *this, shape,
        std::make_unique<CudaGru>(GruSetup{*this, queue_, products_, cudnn_.get(), shape, precision_}));
  };
  const Index teams =
      fast_paths_.allows(FastPath::kPersistentKernel) ? resident_teams(stream_, shape.hidden) : 0;
  if (teams == 0) return make_cudnn_gru();
  auto persistent = std::make_unique<PersistentGru>(*this, queue_, products_, shape, teams);
  if (!fast_paths_.allows(FastPath::kCudnnForLargeBatches)) return persistent;
  return std::make_unique<GruByBatch>(std::move(persistent), most_persistent_lanes(stream_, shape),
                                      make_cudnn_gru);
}

std::vector<FastPath> CudaDevice::fast_paths(const GruShape& shape) const {
  if (resident_teams(stream_, shape.hidden) == 0) return {FastPath::kGraphs};
  return {FastPath::kGraphs, FastPath::kPersistentKernel, FastPath::kCudnnForLargeBatches};
}

}  // namespace congru::cuda
