#pragma once

#include <nccl.h>

#include <string>

#include "ops/cuda/queue.h"
#include "ops/cuda_module.h"

namespace congru::cuda {

// NCCL on a stream of its own, beside the device's. The communicator never blocks, so that every wait is a
// loop here, with a deadline.
class NcclCollective final : public Collective {
 public:
  static std::string new_group();

  NcclCollective(Queue& queue, const Seat& seat);
  ~NcclCollective() override { NcclCollective::abort(); }

  void all_reduce(std::span<const Matrix> sums) override;
  void broadcast(std::span<const Broadcast> broadcasts) override;
  void finish() override;
  void abort() noexcept override;

 private:
  // Has NCCL launch all that `calls` asks for at once, after the work that the device has so far.
  template <class Calls>
  void start_group(const char* name, const Calls& calls);
  void accept(ncclResult_t status, const char* call);
  // Until NCCL has issued all that it was given and, with `drain`, the GPU has done it.
  void await(const char* call, bool drain, double seconds);
  [[noreturn]] void fail(const char* call, const std::string& reason);

  Queue& queue_;
  Stream& compute_ = queue_.stream();
  double timeout_seconds_;
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  Owned<cudaEvent_t, cudaEventDestroy> event_;
  // Aborting also serves for a clean end: nothing is under way then, and it waits for no other rank.
  Owned<ncclComm_t, ncclCommAbort> communicator_;
};

}  // namespace congru::cuda
