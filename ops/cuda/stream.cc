#include "ops/cuda/stream.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <thread>
#include <utility>

#include "base/error.h"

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

std::byte* allocate_for_staging(std::size_t bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes), fmt::format("allocating {} MiB for staging", bytes >> 20U).c_str());
  return static_cast<std::byte*>(memory);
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
  if (bytes > capacity_ || (full && capacity_ < kMostStagingBytes)) {
    const std::size_t capacity =
        std::max({kStagingBytes, 2 * bytes, std::min(2 * capacity_, kMostStagingBytes)});
    void* memory = nullptr;
    check(cudaMallocHost(&memory, capacity),
          fmt::format("pinning {} MiB for staging", capacity >> 20U).c_str());
    discard(std::move(pinned_));
    discard(std::move(mirror_));
    capacity_ = 0;
    pinned_.reset(static_cast<std::byte*>(memory));
    mirror_.reset(allocate_for_staging(capacity));
    capacity_ = capacity;
  }
  handed_out_ += bytes;
  return handed_out_ - bytes;
}

void Stream::copy_in(std::span<const std::byte> host, void* to) {
  for (std::size_t done = 0; done < host.size(); done += kLongestCopy) {
    const std::size_t bytes = std::min(kLongestCopy, host.size() - done);
    std::byte* const pinned = pinned_at(reserve(bytes));
    std::memcpy(pinned, host.data() + done, bytes);
    check(cudaMemcpyAsync(static_cast<std::byte*>(to) + done, pinned, bytes, cudaMemcpyHostToDevice, get()),
          "a copy to the GPU");
  }
}

void Stream::upload_ahead(std::span<const std::byte> host) {
  if (std::exchange(ahead_sent_, false)) ahead_.clear();
  ahead_.add(host);
}

const std::byte* Stream::uploaded_ahead(std::span<const std::byte> host) {
  constexpr std::size_t kLeastBytes = 1 << 20;
  const std::optional<std::size_t> offset = host.empty() ? std::nullopt : ahead_.find(host);
  if (!offset) return nullptr;
  if (!ahead_sent_) {
    if (const std::size_t bytes = ahead_.bytes().size(); bytes > ahead_capacity_) {
      const std::size_t capacity = std::max(kLeastBytes, 2 * bytes);
      discard(std::move(ahead_on_gpu_));
      ahead_capacity_ = 0;
      ahead_on_gpu_.reset(allocate_for_staging(capacity));
      ahead_capacity_ = capacity;
    }
    copy_in(ahead_.bytes(), ahead_on_gpu_.get());
    ahead_sent_ = true;
  }
  return ahead_on_gpu_.get() + *offset;
}

void Stream::upload(std::span<const std::byte> host, void* to) {
  const std::byte* const ahead = uploaded_ahead(host);
  if (ahead == nullptr) return copy_in(host, to);
  check(cudaMemcpyAsync(to, ahead, host.size(), cudaMemcpyDeviceToDevice, get()), "a copy within the GPU");
}

std::array<const Index*, 2> Stream::stage(Ids first, Ids second) {
  const std::array ahead{reinterpret_cast<const Index*>(uploaded_ahead(std::as_bytes(first))),
                         reinterpret_cast<const Index*>(uploaded_ahead(std::as_bytes(second)))};
  if ((ahead[0] != nullptr || first.empty()) && (ahead[1] != nullptr || second.empty())) return ahead;
  // One reservation: a wait between two would hand out the first one's room again.
  const std::size_t bytes = first.size_bytes() + second.size_bytes();
  const std::size_t position = reserve(bytes);
  auto* const pinned = reinterpret_cast<Index*>(pinned_at(position));
  auto* const mirror = reinterpret_cast<Index*>(mirror_.get() + position % capacity_);
  std::ranges::copy(second, std::ranges::copy(first, pinned).out);
  check(cudaMemcpyAsync(mirror, pinned, bytes, cudaMemcpyHostToDevice, get()), "a copy to the GPU");
  return {mirror, mirror + first.size()};
}

void Stream::copy_out(const void* from, std::span<std::byte> host, cudaStream_t stream) {
  for (std::size_t done = 0; done < host.size(); done += kLongestCopy) {
    const std::span<std::byte> part = host.subspan(done, std::min(kLongestCopy, host.size() - done));
    const std::size_t position = reserve(part.size());
    check(cudaMemcpyAsync(pinned_at(position), static_cast<const std::byte*>(from) + done, part.size(),
                          cudaMemcpyDeviceToHost, stream),
          "a copy from the GPU");
    downloads_.push_back({++downloads_begun_, part, position});
  }
}

void Stream::download(const void* from, std::span<std::byte> host) { copy_out(from, host, get()); }

Index Stream::download_aside(const void* from, std::span<std::byte> host) {
  if (host.empty()) return last_aside_;
  order(get(), side_stream_.get());
  copy_out(from, host, side_stream_.get());
  downloads_.back().done = take_event();
  check(cudaEventRecord(downloads_.back().done.get(), side_stream_.get()), "cudaEventRecord");
  return last_aside_ = downloads_begun_;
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

void Stream::deliver_up_to(Index number) {
  const auto end = std::ranges::upper_bound(downloads_, number, {}, &Download::number);
  for (Download& download : std::span(downloads_.begin(), end)) {
    std::memcpy(download.host.data(), pinned_at(download.position), download.host.size());
    if (download.done) spare_events_.push_back(std::move(download.done));
  }
  downloads_.erase(downloads_.begin(), end);
}

// That download came after all earlier work of both streams, so their part of the ring is free too.
void Stream::finish_download(Index number) {
  const auto last = std::ranges::find(downloads_, number, &Download::number);
  if (last == downloads_.end()) return;
  await([&] { return forgetting_not_ready(cudaEventQuery(last->done.get())); });
  taken_back_ = last->position + last->host.size();
  deliver_up_to(number);
}

void Stream::wait() {
  for (auto* owner : {&stream_, &side_stream_}) await([&] { return query(owner->get()); });
  deliver_up_to(downloads_begun_);
  handed_out_ = taken_back_ = 0;
}

}  // namespace congru::cuda
