#include "base/checksum.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <new>
#include <vector>

namespace congru {

Checksum::Checksum() : state_(XXH3_createState(), [](XXH3_state_t* state) { XXH3_freeState(state); }) {
  if (!state_) throw std::bad_alloc();
  XXH3_64bits_reset(state_.get());
}

Checksum& Checksum::add(std::span<const std::byte> bytes) {
  XXH3_64bits_update(state_.get(), bytes.data(), bytes.size());
  return *this;
}

Checksum& Checksum::add(const InputFile& file) {
  constexpr Index kBlockBytes = 1 << 18;
  std::vector<std::byte> block;
  const Index size = file.size();
  for (Index offset = 0; offset < size; offset += kBlockBytes) {
    block.resize(chunk(size, offset, kBlockBytes).count);
    file.read(offset, block);
    add(block);
  }
  return *this;
}

std::string Checksum::digest() const { return fmt::format("{:016x}", XXH3_64bits_digest(state_.get())); }

std::uint64_t hash_of(std::span<const std::byte> bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

std::array<std::uint64_t, 2> wide_hash_of(std::string_view text) {
  const XXH128_hash_t hash = XXH3_128bits(text.data(), text.size());
  return {hash.high64, hash.low64};
}

}  // namespace congru
