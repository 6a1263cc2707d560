#include "ops/dense.h"

#include <utility>

#include "ops/error.h"

namespace congru {

Dense::Dense(Device& device, Index rows, Index cols) : device_(&device) { resize(rows, cols); }

Dense::Dense(Dense&& other) noexcept
    : device_(other.device_),
      view_(std::exchange(other.view_, {})),
      capacity_(std::exchange(other.capacity_, 0)) {}

Dense& Dense::operator=(Dense&& other) noexcept {
  std::swap(device_, other.device_);
  std::swap(view_, other.view_);
  std::swap(capacity_, other.capacity_);
  return *this;
}

Dense::~Dense() {
  if (capacity_ > 0) device_->release(view_.data, capacity_);
}

void Dense::reserve(Index count) {
  if (count <= capacity_) return;
  Dense larger(*device_);
  larger.view_ = {device_->allocate(count), view_.rows, view_.cols};
  larger.capacity_ = count;
  device_->copy(view_, larger.view_, Write::kAssign);
  *this = std::move(larger);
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

void Dense::download(std::vector<float>& values) const {
  values.reserve(capacity_);
  values.resize(view_.size());
  device_->download(view_.data, std::as_writable_bytes(std::span(values)));
}

std::vector<float> Dense::to_host() const {
  std::vector<float> values;
  download(values);
  device_->wait();
  return values;
}

}  // namespace congru
