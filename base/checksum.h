#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/file.h"

struct XXH3_state_s;

namespace congru {

// XXH3 of 64 bits, as 16 hexadecimal digits. It detects damage, not forgery.
class Checksum {
 public:
  Checksum();

  Checksum& add(std::span<const std::byte> bytes);
  Checksum& add(std::string_view text) { return add(std::as_bytes(std::span(text))); }
  Checksum& add(const InputFile& file);
  std::string digest() const;

 private:
  std::unique_ptr<XXH3_state_s, void (*)(XXH3_state_s*)> state_;
};

// The same of one run of bytes, as a number.
std::uint64_t hash_of(std::span<const std::byte> bytes);
// Wide enough to stand for one name among billions.
std::array<std::uint64_t, 2> wide_hash_of(std::string_view text);

}  // namespace congru
