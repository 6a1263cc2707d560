#pragma once

#include <map>
#include <mutex>

#include "launch/library/congru/store.h"
#include "ops/devices.h"

namespace congru {

// Moves a user's values between the host and the GPU that they name, which it opens when it first needs it.
class GpuCopies {
 public:
  // A GPU that is not there is a StoreError.
  void check(std::optional<int> gpu) {
    const std::lock_guard lock(mutex_);
    try {
      if (gpu && !gpus_.contains(*gpu)) gpus_.emplace(*gpu, open_gpu(*gpu));
    } catch (const std::runtime_error& error) {
      throw StoreError(error.what());
    }
  }

  // The values themselves, or a copy in `room`.
  const float* on_host(Store::Values values, std::vector<float>& room) {
    if (!values.gpu) return values.data;
    const std::lock_guard lock(mutex_);
    room.resize(values.size);
    Device& gpu = *gpus_.at(*values.gpu);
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
    const std::lock_guard lock(mutex_);
    Device& gpu = *gpus_.at(*out.gpu);
    gpu.upload(std::as_bytes(std::span(room)), out.data);
    gpu.wait();
  }

 private:
  std::mutex mutex_;
  std::map<int, std::unique_ptr<Device>> gpus_;
};

}  // namespace congru
