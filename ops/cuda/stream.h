#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

#include "ops/cuda/check.h"
#include "ops/cuda/uploads_ahead.h"
#include "ops/matrix.h"

namespace congru::cuda {

// Like cudaStreamQuery, but it does not leave "not ready" for a library to find through cudaGetLastError.
cudaError_t query(cudaStream_t stream);

// One GPU's queue of work, with the pinned memory through which everything crosses to and from the host.
// That memory is a ring: it is handed out in order, and taken back when the host learns that the work which
// used it is done. So a copy never waits unless the ring runs out, after which there is a larger one.
class Stream {
 public:
  explicit Stream(int ordinal);
  Stream(const Stream&) = delete;
  ~Stream();

  int ordinal() const { return ordinal_; }
  // Makes this GPU the calling thread's current one, as `get` also does.
  void make_current() const { check(cudaSetDevice(ordinal_), "cudaSetDevice"); }
  void make_current_for_cleanup() const noexcept { static_cast<void>(cudaSetDevice(ordinal_)); }
  cudaStream_t get() const;
  // Later work waits for all that `other` has so far.
  void follow(cudaStream_t other) { order(other, get()); }

  // Freeing memory waits for all of the GPU's work, with no deadline, and a collective never ends if another
  // GPU has failed. So while one is under way, what is given to `discard` is kept, and freed only afterwards.
  void set_collective_under_way(bool under_way) noexcept;
  void discard(std::shared_ptr<void> memory);

  // See Device::upload_ahead. Once one of the lists has been used, the next call begins a new set.
  void upload_ahead(std::span<const std::byte> host);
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
  using Event = Owned<cudaEvent_t, cudaEventDestroy>;
  struct Download {
    Index number;
    std::span<std::byte> host;
    std::size_t position;  // In the ring.
    Event done;            // Only for the last part of a `download_aside`.
  };

  Event take_event();
  void order(cudaStream_t earlier, cudaStream_t later);
  // Where `host` is on the GPU, if `upload_ahead` was given it, or else null. The first list that is found
  // sends them all.
  const std::byte* uploaded_ahead(std::span<const std::byte> host);
  void copy_in(std::span<const std::byte> host, void* to);
  void copy_out(const void* from, std::span<std::byte> host, cudaStream_t stream);
  void deliver_up_to(Index number);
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
  Owned<std::byte*, cudaFree> mirror_;  // A ring of the same size on the GPU, for `stage`.
  std::size_t capacity_ = 0;
  std::size_t handed_out_ = 0;
  std::size_t taken_back_ = 0;

  std::vector<Download> downloads_;  // That are not delivered yet.
  Index downloads_begun_ = 0;
  Index last_aside_ = 0;

  UploadsAhead ahead_;
  bool ahead_sent_ = false;
  Owned<std::byte*, cudaFree> ahead_on_gpu_;
  std::size_t ahead_capacity_ = 0;
};

}  // namespace congru::cuda
