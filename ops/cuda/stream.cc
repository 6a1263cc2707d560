#include "ops/cuda/stream.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <thread>

#include "ops/error.h"

namespace congru::cuda {
namespace {

constexpr std::size_t kStagingBytes = std::size_t{32} << 20U;
constexpr std::size_t kLongestCopy = kStagingBytes / 4;
constexpr Index kAlignment = 256;
// No work between two waits comes near this.
constexpr std::chrono::minutes kStuckAfter{10};

}  // namespace

cudaError_t query(cudaStream_t stream) {
  const cudaError_t status = cudaStreamQuery(stream);
  if (status == cudaErrorNotReady) static_cast<void>(cudaGetLastError());
  return status;
}

Stream::Stream(int ordinal) : ordinal_(ordinal) {
  make_current();
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
  stream_.reset(stream);
}

Stream::~Stream() {
  static_cast<void>(cudaSetDevice(ordinal_));
  static_cast<void>(cudaStreamSynchronize(stream_.get()));
}

cudaStream_t Stream::get() const {
  make_current();
  return stream_.get();
}

std::size_t Stream::reserve(std::size_t bytes) {
  bytes = round_up(static_cast<Index>(bytes), kAlignment);
  if (used_ + bytes > capacity_) wait();
  if (bytes > capacity_) {
    const std::size_t capacity = std::max(kStagingBytes, 2 * bytes);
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

void Stream::download(const void* from, std::span<std::byte> host) {
  for (std::size_t done = 0; done < host.size(); done += kLongestCopy) {
    const std::size_t bytes = std::min(kLongestCopy, host.size() - done);
    const std::size_t offset = reserve(bytes);
    check(cudaMemcpyAsync(pinned_.get() + offset, static_cast<const std::byte*>(from) + done, bytes,
                          cudaMemcpyDeviceToHost, get()),
          "a copy from the GPU");
    downloads_.push_back({offset, host.subspan(done, bytes)});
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
  cudaStream_t stream = get();
  const auto deadline = std::chrono::steady_clock::now() + kStuckAfter;
  cudaError_t status = query(stream);
  for (; status == cudaErrorNotReady; status = query(stream)) {
    if (std::chrono::steady_clock::now() > deadline) {
      throw Error("GPU {} has not finished its work in {} minutes; see nvidia-smi", ordinal_,
                  kStuckAfter.count());
    }
    std::this_thread::yield();
  }
  check(status, "work on the GPU");
  for (const auto& [offset, host] : downloads_) std::memcpy(host.data(), pinned_.get() + offset, host.size());
  downloads_.clear();
  used_ = 0;
}

}  // namespace congru::cuda
