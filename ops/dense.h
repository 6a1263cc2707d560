#pragma once

#include <span>
#include <vector>

#include "ops/device.h"

namespace congru {

// If so, all that a former owner's thread did comes before this. Reading the count does not ensure that, but
// changing it afterwards does.
template <class T>
bool is_sole_owner(const std::shared_ptr<T>& pointer) {
  return pointer.use_count() == 1 && std::shared_ptr<T>(pointer) != nullptr;
}

// A contiguous matrix that owns its memory on one device. It starts as zeros and never gives memory back, so
// reshaping it within a size that it once had costs nothing.
class Dense {
 public:
  explicit Dense(Device& device, Index rows = 0, Index cols = 0);
  // With other memory that the device can work on.
  Dense(Device& device, Allocator& allocator) : device_(&device), allocator_(&allocator) {}
  Dense(Dense&& other) noexcept;
  Dense& operator=(Dense&& other) noexcept;

  // Keeps the first values in memory order, as far as both shapes reach.
  Matrix resize(Index rows, Index cols);
  // The same, for one whose old values are not needed.
  Matrix room_for(Index rows, Index cols) {
    resize(0, 0);
    return resize(rows, cols);
  }
  void reserve(Index count);
  // Reserves with room to spare, for a size that differs from step to step.
  void grow_for(Index count) { reserve(count > capacity_ ? 2 * count : 0); }

  Device& device() const { return *device_; }
  Index rows() const { return view_.rows; }
  Index cols() const { return view_.cols; }
  Matrix view() { return view_; }
  ConstMatrix view() const { return view_; }
  float* data() { return view_.data; }
  const float* data() const { return view_.data; }

  // Keeps the memory alive, for a message that is sent without a copy.
  Memory share() const { return memory_; }
  bool shared() const;
  // Leaves shared memory to its other owners, and goes on in new memory: with the same values, or with zeros.
  void unshare();
  void abandon_if_shared();

  void upload(std::span<const float> values);
  // Contiguous values on the host: themselves if the device can work on them, or else a copy in this.
  ConstMatrix on_device(ConstMatrix values);
  // `values` is complete after the device's next `wait`.
  void download(std::vector<float>& values) const;
  // `values` is complete after the device's `finish_download` of the number returned.
  Index begin_download(std::vector<float>& values) const;
  // Downloads and waits.
  std::vector<float> to_host() const;

 private:
  void move_to_new_memory(Index count);
  std::span<std::byte> sized_like_this(std::vector<float>& values) const;

  Device* device_;
  Allocator* allocator_;
  Memory memory_;
  Matrix view_;
  Index capacity_ = 0;
};

}  // namespace congru
