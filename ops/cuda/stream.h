#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

#include "ops/cuda/check.h"
#include "ops/matrix.h"

namespace congru::cuda {

// Like cudaStreamQuery, but it does not leave "not ready" for the next kernel's launch to report as an error.
cudaError_t query(cudaStream_t stream);

// One GPU's queue of work, with the pinned memory through which everything crosses to and from the host.
// That memory is handed out in order and taken back at each wait, so a copy never waits unless it runs out,
// after which there is more.
class Stream {
 public:
  explicit Stream(int ordinal);
  Stream(const Stream&) = delete;
  ~Stream();

  int ordinal() const { return ordinal_; }
  // Makes this GPU the calling thread's current one, as `get` also does.
  void make_current() const { check(cudaSetDevice(ordinal_), "cudaSetDevice"); }
  cudaStream_t get() const;

  void upload(std::span<const std::byte> host, void* to);
  void download(const void* from, std::span<std::byte> host);
  // See Device::begin_download. These copies have a stream of their own.
  Index download_aside(const void* from, std::span<std::byte> host);
  void finish_download(Index number);
  // Copies of the lists on the GPU, for the next kernel only.
  std::array<const Index*, 2> stage(Ids first, Ids second);
  const Index* stage(Ids ids) { return stage(ids, {})[0]; }
  void wait();

 private:
  struct Download {
    std::size_t offset;
    std::span<std::byte> host;
  };
  using Event = Owned<cudaEvent_t, cudaEventDestroy>;

  cudaEvent_t event(std::size_t index);
  void copy_out(const void* from, std::span<std::byte> host, cudaStream_t stream,
                std::vector<Download>& downloads);
  void deliver(const Download& download) const;
  template <class Query>
  void await(const Query& query) const;

  // Returns the offset of that much room, in both `pinned_` and `mirror_`.
  std::size_t reserve(std::size_t bytes);

  int ordinal_;
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  Owned<cudaStream_t, cudaStreamDestroy> side_stream_;
  Owned<std::byte*, cudaFreeHost> pinned_;
  Owned<std::byte*, cudaFree> mirror_;
  std::size_t capacity_ = 0;
  std::size_t used_ = 0;
  std::vector<Download> downloads_;
  std::vector<Download> asides_;  // Since the last wait. Each is followed by the event of its index plus one.
  std::size_t asides_delivered_ = 0;
  Index asides_before_ = 0;
  std::vector<Event> events_;
};

}  // namespace congru::cuda
