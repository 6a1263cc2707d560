#include "ops/cuda/stream.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <thread>

#include "ops/error.h"

namespace congru::cuda {
namespace {

constexpr std::size_t kStagingBytes = std::size_t{32} << 20U;
constexpr std::size_t kMostStagingBytes = 4 * kStagingBytes;
constexpr std::size_t kLongestCopy = kStagingBytes / 4;
constexpr Index kAlignment = 256;
// No work between two waits comes near this.
constexpr std::chrono::minutes kStuckAfter{10};

cudaError_t forgetting_not_ready(cudaError_t status) {
  if (status == cudaErrorNotReady) static_cast<void>(cudaGetLastError());
  return status;
}

}  // namespace

cudaError_t query(cudaStream_t stream) { return forgetting_not_ready(cudaStreamQuery(stream)); }

Stream::Stream(int ordinal) : ordinal_(ordinal) {
  make_current();
  for (auto* owner : {&stream_, &side_stream_}) {
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
    owner->reset(stream);
  }
}

Stream::~Stream() {
  static_cast<void>(cudaSetDevice(ordinal_));
  for (auto* owner : {&stream_, &side_stream_}) static_cast<void>(cudaStreamSynchronize(owner->get()));
}

cudaStream_t Stream::get() const {
  make_current();
  return stream_.get();
}

std::size_t Stream::reserve(std::size_t bytes) {
  bytes = round_up(static_cast<Index>(bytes), kAlignment);
  const bool full = used_ + bytes > capacity_;
  if (full) wait();
  if (bytes > capacity_ || (full && capacity_ < kMostStagingBytes)) {
    const std::size_t capacity =
        std::max({kStagingBytes, 2 * bytes, std::min(2 * capacity_, kMostStagingBytes)});
    void* memory = nullptr;
    const std::string size = fmt::format("{} MiB for staging", capacity >> 20U);
    check(cudaMallocHost(&memory, capacity), ("pinning " + size).c_str());
    pinned_.reset(static_cast<std::byte*>(memory));
    check(cudaMalloc(&memory, capacity), ("allocating " + size).c_str());
    mirror_.reset(static_cast<std::byte*>(memory));
    capacity_ = capacity;
  }
  used_ += bytes;
  return used_ - bytes;
}

void Stream::upload(std::span<const std::byte> host, void* to) {
  for (std::size_t done = 0; done < host.size(); done += kLongestCopy) {
    const std::size_t bytes = std::min(kLongestCopy, host.size() - done);
    const std::size_t offset = reserve(bytes);
    std::memcpy(pinned_.get() + offset, host.data() + done, bytes);
    check(cudaMemcpyAsync(static_cast<std::byte*>(to) + done, pinned_.get() + offset, bytes,
                          cudaMemcpyHostToDevice, get()),
          "a copy to the GPU");
  }
}

void Stream::copy_out(const void* from, std::span<std::byte> host, cudaStream_t stream,
                      std::vector<Download>& downloads) {
  const std::size_t offset = reserve(host.size());
  check(cudaMemcpyAsync(pinned_.get() + offset, from, host.size(), cudaMemcpyDeviceToHost, stream),
        "a copy from the GPU");
  downloads.push_back({offset, host});
}

void Stream::download(const void* from, std::span<std::byte> host) {
  for (std::size_t done = 0; done < host.size(); done += kLongestCopy) {
    copy_out(static_cast<const std::byte*>(from) + done,
             host.subspan(done, std::min(kLongestCopy, host.size() - done)), get(), downloads_);
  }
}

cudaEvent_t Stream::event(std::size_t index) {
  while (events_.size() <= index) {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreateWithFlags");
    events_.emplace_back(event);
  }
  return events_[index].get();
}

Index Stream::download_aside(const void* from, std::span<std::byte> host) {
  cudaStream_t stream = get();
  check(cudaEventRecord(event(0), stream), "cudaEventRecord");
  check(cudaStreamWaitEvent(side_stream_.get(), event(0)), "cudaStreamWaitEvent");
  for (std::size_t done = 0; done < host.size(); done += kLongestCopy) {
    copy_out(static_cast<const std::byte*>(from) + done,
             host.subspan(done, std::min(kLongestCopy, host.size() - done)), side_stream_.get(), asides_);
    check(cudaEventRecord(event(asides_.size()), side_stream_.get()), "cudaEventRecord");
  }
  return asides_before_ + std::ssize(asides_);
}

template <class Query>
void Stream::await(const Query& query) const {
  make_current();
  const auto deadline = std::chrono::steady_clock::now() + kStuckAfter;
  cudaError_t status = query();
  for (; status == cudaErrorNotReady; status = query()) {
    if (std::chrono::steady_clock::now() > deadline) {
      throw Error("GPU {} has not finished its work in {} minutes; see nvidia-smi", ordinal_,
                  kStuckAfter.count());
    }
    std::this_thread::yield();
  }
  check(status, "work on the GPU");
}

void Stream::deliver(const Download& download) const {
  std::memcpy(download.host.data(), pinned_.get() + download.offset, download.host.size());
}

void Stream::finish_download(Index number) {
  for (; asides_before_ + static_cast<Index>(asides_delivered_) < number; ++asides_delivered_) {
    await([&] { return forgetting_not_ready(cudaEventQuery(event(asides_delivered_ + 1))); });
    deliver(asides_[asides_delivered_]);
  }
}

std::array<const Index*, 2> Stream::stage(Ids first, Ids second) {
  const std::size_t bytes = first.size_bytes() + second.size_bytes();
  if (bytes == 0) return {};
  // One reservation: a wait between two would hand out the first one's room again.
  const std::size_t offset = reserve(bytes);
  auto* const pinned = reinterpret_cast<Index*>(pinned_.get() + offset);
  auto* const mirror = reinterpret_cast<Index*>(mirror_.get() + offset);
  std::ranges::copy(second, std::ranges::copy(first, pinned).out);
  check(cudaMemcpyAsync(mirror, pinned, bytes, cudaMemcpyHostToDevice, get()), "a copy to the GPU");
  return {mirror, mirror + first.size()};
}

void Stream::wait() {
  await([&] { return query(stream_.get()); });
  finish_download(asides_before_ + std::ssize(asides_));
  asides_before_ += std::ssize(asides_);
  asides_.clear();
  asides_delivered_ = 0;
  for (const Download& download : downloads_) deliver(download);
  downloads_.clear();
  used_ = 0;
}

}  // namespace congru::cuda
