#include "ops/dense.h"

#include <utility>

#include "base/error.h"

namespace congru {

Dense::Dense(Device& device, Index rows, Index cols) : Dense(device, device) { resize(rows, cols); }

Dense::Dense(Dense&& other) noexcept
    : device_(other.device_),
      allocator_(other.allocator_),
      memory_(std::move(other.memory_)),
      view_(std::exchange(other.view_, {})),
      capacity_(std::exchange(other.capacity_, 0)) {}

Dense& Dense::operator=(Dense&& other) noexcept {
  std::swap(device_, other.device_);
  std::swap(allocator_, other.allocator_);
  std::swap(memory_, other.memory_);
  std::swap(view_, other.view_);
  std::swap(capacity_, other.capacity_);
  return *this;
}

void Dense::move_to_new_memory(Index count) {
  const Memory old = std::exchange(memory_, allocator_->allocate(count));
  view_.data = memory_.get();
  capacity_ = count;
  device_->copy({old.get(), view_.rows, view_.cols}, view_, Write::kAssign);
}

void Dense::reserve(Index count) {
  if (count > capacity_) move_to_new_memory(count);
}

bool Dense::shared() const { return memory_ && !is_sole_owner(memory_); }

void Dense::unshare() {
  if (shared()) move_to_new_memory(capacity_);
}

void Dense::abandon_if_shared() {
  if (!shared()) return;
  memory_ = allocator_->allocate(capacity_);
  view_.data = memory_.get();
}

Matrix Dense::resize(Index rows, Index cols) {
  reserve(rows * cols);
  view_ = {view_.data, rows, cols};
  return view_;
}

void Dense::upload(std::span<const float> values) {
  expect(std::ssize(values) == view_.size(), "as many values as the matrix holds");
  device_->upload(std::as_bytes(values), view_.data);
}

ConstMatrix Dense::on_device(ConstMatrix values) {
  if (device_->on_host()) return values;
  room_for(values.rows, values.cols);
  upload(std::span(values.data, values.size()));
  return view_;
}

std::span<std::byte> Dense::sized_like_this(std::vector<float>& values) const {
  values.reserve(capacity_);
  values.resize(view_.size());
  return std::as_writable_bytes(std::span(values));
}

void Dense::download(std::vector<float>& values) const {
  device_->download(view_.data, sized_like_this(values));
}

Index Dense::begin_download(std::vector<float>& values) const {
  return device_->begin_download(view_.data, sized_like_this(values));
}

std::vector<float> Dense::to_host() const {
  std::vector<float> values;
  download(values);
  device_->wait();
  return values;
}

}  // namespace congru
