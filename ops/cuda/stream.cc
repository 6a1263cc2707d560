#include "ops/cuda/stream.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <thread>
#include <utility>

#include "base/error.h"

namespace congru::cuda {
namespace {

constexpr std::size_t kPinnedBytes = std::size_t{32} << 20U;
constexpr std::size_t kMostPinnedBytes = 4 * kPinnedBytes;
constexpr std::size_t kLongestCopy = kPinnedBytes / 4;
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

void Stream::wait_for_cleanup() noexcept {
  make_current_for_cleanup();
  for (auto* owner : {&stream_, &side_stream_}) static_cast<void>(cudaStreamSynchronize(owner->get()));
}

cudaStream_t Stream::get() const {
  make_current();
  return stream_.get();
}

void Stream::set_collective_under_way(bool under_way) noexcept {
  collective_under_way_ = under_way;
  if (under_way || discarded_.empty()) return;
  make_current_for_cleanup();
  discarded_.clear();
}

void Stream::discard(std::shared_ptr<void> memory) {
  make_current_for_cleanup();
  if (collective_under_way_) discarded_.push_back(std::move(memory));
}

Stream::Event Stream::take_event() {
  if (spare_events_.empty()) {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreateWithFlags");
    return Event(event);
  }
  Event event = std::move(spare_events_.back());
  spare_events_.pop_back();
  return event;
}

void Stream::order(cudaStream_t earlier, cudaStream_t later) {
  Event event = take_event();
  check(cudaEventRecord(event.get(), earlier), "cudaEventRecord");
  check(cudaStreamWaitEvent(later, event.get()), "cudaStreamWaitEvent");
  spare_events_.push_back(std::move(event));
}

std::size_t Stream::reserve(std::size_t bytes) {
  bytes = round_up(static_cast<Index>(bytes), kAlignment);
  // No reservation wraps around.
  if (capacity_ > 0 && handed_out_ % capacity_ + bytes > capacity_)
    handed_out_ += capacity_ - handed_out_ % capacity_;
  const bool full = handed_out_ + bytes - taken_back_ > capacity_;
  if (full) wait();
  if (bytes > capacity_ || (full && capacity_ < kMostPinnedBytes)) {
    const std::size_t capacity =
        std::max({kPinnedBytes, 2 * bytes, std::min(2 * capacity_, kMostPinnedBytes)});
    make_current();
    void* memory = nullptr;
    check(cudaMallocHost(&memory, capacity),
          fmt::format("pinning {} MiB for copies", capacity >> 20U).c_str());
    discard(std::move(pinned_));
    pinned_.reset(static_cast<std::byte*>(memory));
    capacity_ = capacity;
  }
  handed_out_ += bytes;
  return handed_out_ - bytes;
}

void Stream::upload(std::span<const std::byte> host, void* to) {
  for (std::size_t done = 0; done < host.size(); done += kLongestCopy) {
    const std::size_t bytes = std::min(kLongestCopy, host.size() - done);
    std::byte* const pinned = pinned_at(reserve(bytes));
    std::memcpy(pinned, host.data() + done, bytes);
    check(cudaMemcpyAsync(static_cast<std::byte*>(to) + done, pinned, bytes, cudaMemcpyHostToDevice, get()),
          "a copy to the GPU");
  }
}

void Stream::copy_out(const void* from, std::span<std::byte> host, cudaStream_t stream) {
  for (std::size_t done = 0; done < host.size(); done += kLongestCopy) {
    const std::span<std::byte> part = host.subspan(done, std::min(kLongestCopy, host.size() - done));
    const std::size_t position = reserve(part.size());
    check(cudaMemcpyAsync(pinned_at(position), static_cast<const std::byte*>(from) + done, part.size(),
                          cudaMemcpyDeviceToHost, stream),
          "a copy from the GPU");
    downloads_.push_back({part, position});
  }
}

void Stream::download(const void* from, std::span<std::byte> host) { copy_out(from, host, get()); }

void Stream::download_aside(const void* from, std::span<std::byte> host, Index number) {
  order(get(), side_stream_.get());
  copy_out(from, host, side_stream_.get());
  downloads_.back().number = number;
  downloads_.back().done = take_event();
  check(cudaEventRecord(downloads_.back().done.get(), side_stream_.get()), "cudaEventRecord");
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

void Stream::deliver(std::size_t count) {
  const auto end = downloads_.begin() + static_cast<Index>(count);
  for (Download& download : std::span(downloads_.begin(), end)) {
    std::memcpy(download.host.data(), pinned_at(download.position), download.host.size());
    if (download.done) spare_events_.push_back(std::move(download.done));
  }
  downloads_.erase(downloads_.begin(), end);
}

// That download came after all earlier work of both streams, so their part of the ring is free too.
void Stream::finish_download(Index number) {
  const auto last = std::ranges::find(downloads_, number, &Download::number);
  if (last == downloads_.end() || !last->done) return;
  await([&] { return forgetting_not_ready(cudaEventQuery(last->done.get())); });
  taken_back_ = last->position + last->host.size();
  deliver(last + 1 - downloads_.begin());
}

void Stream::wait() {
  for (auto* owner : {&stream_, &side_stream_}) await([&] { return query(owner->get()); });
  deliver(downloads_.size());
  handed_out_ = taken_back_ = 0;
}

}  // namespace congru::cuda
