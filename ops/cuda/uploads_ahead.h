#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace congru::cuda {

// The bytes that Device::upload_ahead was given, one list after the other. A list is found by its contents,
// so one that has changed since is simply not found.
class UploadsAhead {
 public:
  void add(std::span<const std::byte> host);
  void clear();

  std::span<const std::byte> bytes() const { return bytes_; }
  // The offset in `bytes` of an equal list, or of the same part of a list.
  std::optional<std::size_t> find(std::span<const std::byte> host) const;

 private:
  struct List {
    std::uintptr_t source;  // Only compared, since that memory may be gone.
    std::size_t size;
    std::size_t offset;
  };

  std::vector<List> lists_;
  std::vector<std::byte> bytes_;
};

}  // namespace congru::cuda
