#pragma once

#include <map>
#include <memory>

#include "tests/emulator/misuse.h"

namespace congru::emulator {

// The objects behind one kind of opaque handle. A handle is a serial number, so a destroyed one never comes
// back to life.
template <class Handle, class Object>
class Handles {
 public:
  explicit Handles(const char* kind) : kind_(kind) {}

  Handle add(std::shared_ptr<Object> object = std::make_shared<Object>()) {
    const auto handle = reinterpret_cast<Handle>(next_++);  // NOLINT(performance-no-int-to-ptr)
    objects_[handle] = std::move(object);
    return handle;
  }

  const std::shared_ptr<Object>& at(Handle handle) const {
    const auto found = objects_.find(handle);
    require(found != objects_.end(), "the {} was never made, or is destroyed", kind_);
    return found->second;
  }

  void remove(Handle handle) {
    at(handle);
    objects_.erase(handle);
  }

 private:
  const char* kind_;
  std::uintptr_t next_ = 0x100;  // CUDA gives the lowest numbers meanings of their own.
  std::map<Handle, std::shared_ptr<Object>> objects_;
};

}  // namespace congru::emulator
