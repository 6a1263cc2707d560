#pragma once

#include <map>
#include <mutex>

#include "base/own_thread.h"
#include "library/congru/store.h"
#include "ops/devices.h"

namespace congru {

// Moves a user's values between the host and the GPU that they name, which it opens when it first needs it.
// Any thread may call `check`. The rest is for the store's own thread.
class GpuCopies {
 public:
  GpuCopies() = default;
  GpuCopies(const GpuCopies&) = delete;
  ~GpuCopies() {
    if (!gpus_.empty()) on_own_thread([this] { gpus_.clear(); });
  }

  // A GPU that is not there is a StoreError.
  void check(std::optional<int> gpu) {
    if (!gpu) return;
    const std::lock_guard lock(mutex_);
    try {
      if (!gpus_.contains(*gpu)) gpus_.emplace(*gpu, on_own_thread([&] { return open_gpu(*gpu); }));
    } catch (const std::runtime_error& error) {
      throw StoreError(error.what());
    }
  }

  void set_stream(int gpu, void* stream) { streams_[gpu] = stream; }

  // The values themselves, or a copy in `room`.
  const float* on_host(Store::Values values, std::vector<float>& room) {
    if (!values.gpu) return values.data;
    room.resize(values.size);
    Device& gpu = after_users_stream(*values.gpu);
    gpu.download(values.data, std::as_writable_bytes(std::span(room)));
    gpu.wait();
    return room.data();
  }

  // Has `fill` write to the host, and brings the result to `out`.
  template <class Fill>
  void write(Store::Buffer out, std::vector<float>& room, const Fill& fill) {
    if (!out.gpu) return fill(out.data);
    room.resize(out.size);
    fill(room.data());
    Device& gpu = after_users_stream(*out.gpu);
    gpu.upload(std::as_bytes(std::span(room)), out.data);
    gpu.wait();
  }

 private:
  Device& after_users_stream(int ordinal) {
    const std::lock_guard lock(mutex_);
    Device& gpu = *gpus_.at(ordinal);
    follow_stream(gpu, streams_[ordinal]);
    return gpu;
  }

  std::mutex mutex_;  // For `gpus_` itself, and not its devices.
  std::map<int, std::unique_ptr<Device>> gpus_;
  std::map<int, void*> streams_;
};

}  // namespace congru
