#include "comm/nccl/nccl_collective.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "base/error.h"
#include "base/wording.h"

namespace congru::cuda {
namespace {

// Joining, and the first use of each link, make NCCL search the topology and connect.
constexpr double kSetUpSeconds = 120;

}  // namespace

std::string NcclCollective::new_group() {
  ncclUniqueId id;
  if (const ncclResult_t status = ncclGetUniqueId(&id); status != ncclSuccess) {
    throw Error("ncclGetUniqueId failed: {}", ncclGetErrorString(status));
  }
  return {std::begin(id.internal), std::end(id.internal)};
}

NcclCollective::NcclCollective(Queue& queue, const Seat& seat)
    : queue_(queue), timeout_seconds_(seat.timeout_seconds) {
  compute_.make_current();
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
  stream_.reset(stream);
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreateWithFlags");
  event_.reset(event);

  ncclUniqueId id;
  expect(seat.group.size() == sizeof id.internal, "a group that NCCL made");
  std::ranges::copy(seat.group, std::begin(id.internal));
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclComm_t communicator = nullptr;
  const ncclResult_t status = ncclCommInitRankConfig(&communicator, static_cast<int>(seat.ranks), id,
                                                     static_cast<int>(seat.rank), &config);
  communicator_.reset(communicator);
  accept(status, "ncclCommInitRankConfig");
  await("ncclCommInitRankConfig", false, kSetUpSeconds);
}

void NcclCollective::abort() noexcept {
  compute_.make_current_for_cleanup();
  communicator_.reset();
  compute_.set_collective_under_way(false);
}

template <class Calls>
void NcclCollective::start_group(const char* name, const Calls& calls) {
  expect(communicator_ != nullptr, "no collective after one has failed");
  queue_.submit();
  check(cudaEventRecord(event_.get(), compute_.get()), "cudaEventRecord");
  check(cudaStreamWaitEvent(stream_.get(), event_.get()), "cudaStreamWaitEvent");
  compute_.set_collective_under_way(true);
  accept(ncclGroupStart(), "ncclGroupStart");
  // A failure inside a group comes back from its end, and the group must be ended in any case.
  calls();
  accept(ncclGroupEnd(), name);
  await(name, false, kSetUpSeconds);
}

void NcclCollective::all_reduce(std::span<const Matrix> sums) {
  start_group("ncclAllReduce", [&] {
    for (const Matrix& sum : sums) {
      static_cast<void>(ncclAllReduce(sum.data, sum.data, sum.size(), ncclFloat, ncclSum, communicator_.get(),
                                      stream_.get()));
    }
  });
}

void NcclCollective::broadcast(std::span<const Broadcast> broadcasts) {
  start_group("ncclBroadcast", [&] {
    for (const auto& [values, root] : broadcasts) {
      if (values.empty()) continue;
      static_cast<void>(ncclBroadcast(values.data, values.data, values.size(), ncclFloat,
                                      static_cast<int>(root), communicator_.get(), stream_.get()));
    }
  });
}

void NcclCollective::finish() {
  expect(communicator_ != nullptr, "no collective after one has failed");
  // So that it runs beside the collective.
  queue_.submit();
  compute_.make_current();
  await("a collective", true, timeout_seconds_);
  compute_.set_collective_under_way(false);
}

void NcclCollective::accept(ncclResult_t status, const char* call) {
  if (status == ncclSuccess || status == ncclInProgress) return;
  const std::string detail = ncclGetLastError(communicator_.get());
  fail(call, fmt::format("{}{}{}", ncclGetErrorString(status), detail.empty() ? "" : ": ", detail));
}

void NcclCollective::await(const char* call, bool drain, double seconds) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  while (true) {
    ncclResult_t state = ncclSuccess;
    accept(ncclCommGetAsyncError(communicator_.get(), &state), call);
    accept(state, call);
    if (state == ncclSuccess) {
      const cudaError_t status = drain ? query(stream_.get()) : cudaSuccess;
      if (status == cudaSuccess) return;
      if (status != cudaErrorNotReady) fail(call, cudaGetErrorString(status));
    }
    if (std::chrono::steady_clock::now() > deadline)
      fail(call, fmt::format("it is still stuck after {}", in_seconds(seconds)));
    std::this_thread::yield();
  }
}

void NcclCollective::fail(const char* call, const std::string& reason) {
  abort();
  throw Error("{} failed: {} (NCCL_DEBUG=INFO tells more)", call, reason);
}

}  // namespace congru::cuda
