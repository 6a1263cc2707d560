#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "ops/cuda/check.h"
#include "ops/matrix.h"

namespace congru::cuda {

// Like cudaStreamQuery, but it does not leave "not ready" for a library to find through cudaGetLastError.
cudaError_t query(cudaStream_t stream);

// One GPU's stream, with the pinned memory through which everything crosses to and from the host.
// That memory is a ring: it is handed out in order, and taken back when the host learns that the work which
// used it is done. So a copy never waits unless the ring runs out, after which there is a larger one.
class Stream {
 public:
  explicit Stream(int ordinal);
  Stream(const Stream&) = delete;
  ~Stream() { wait_for_cleanup(); }

  int ordinal() const { return ordinal_; }
  // Makes this GPU the calling thread's current one, as `get` also does.
  void make_current() const { check(cudaSetDevice(ordinal_), "cudaSetDevice"); }
  void make_current_for_cleanup() const noexcept { static_cast<void>(cudaSetDevice(ordinal_)); }
  void wait_for_cleanup() noexcept;
  cudaStream_t get() const;
  // Later work waits for all that `other` has so far.
  void follow(cudaStream_t other) { order(other, get()); }

  // Freeing memory waits for all of the GPU's work, with no deadline, and a collective never ends if another
  // GPU has failed. So while one is under way, what is given to `discard` is kept, and freed only afterwards.
  void set_collective_under_way(bool under_way) noexcept;
  void discard(std::shared_ptr<void> memory);

  void upload(std::span<const std::byte> host, void* to);
  void download(const void* from, std::span<std::byte> host);
  // See Device::begin_download. These copies have a stream of their own, and are not empty.
  void download_aside(const void* from, std::span<std::byte> host, Index number);
  void finish_download(Index number);
  void wait();

 private:
  using Event = Owned<cudaEvent_t, cudaEventDestroy>;
  struct Download {
    std::span<std::byte> host;
    std::size_t position;  // In the ring.
    // Only for the last part of a `download_aside`:
    Index number = 0;
    Event done;
  };

  Event take_event();
  void order(cudaStream_t earlier, cudaStream_t later);
  void copy_out(const void* from, std::span<std::byte> host, cudaStream_t stream);
  void deliver(std::size_t count);
  template <class Query>
  void await(const Query& query) const;

  // Returns the position of that much room. Positions rise for as long as the ring is in use.
  std::size_t reserve(std::size_t bytes);
  std::byte* pinned_at(std::size_t position) const { return pinned_.get() + position % capacity_; }

  int ordinal_;
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  Owned<cudaStream_t, cudaStreamDestroy> side_stream_;
  std::vector<Event> spare_events_;
  bool collective_under_way_ = false;
  std::vector<std::shared_ptr<void>> discarded_;

  Owned<std::byte*, cudaFreeHost> pinned_;
  std::size_t capacity_ = 0;
  std::size_t handed_out_ = 0;
  std::size_t taken_back_ = 0;

  std::vector<Download> downloads_;  // That are not delivered yet.
};

}  // namespace congru::cuda
