#include "data/batches/array_file.h"

#include <array>
#include <cstdint>
#include <cstring>

#include "base/error.h"

namespace congru {
namespace {

struct Header {
  std::array<char, 8> magic{'c', 'o', 'n', 'g', 'r', 'u', 'A', '\n'};
  std::uint32_t version = 1;
  std::uint32_t element_bytes = 0;
};

Header header_for(std::size_t element_bytes) {
  return {.element_bytes = static_cast<std::uint32_t>(element_bytes)};
}

}  // namespace

void write_array_header(File& file, std::size_t element_bytes) {
  const Header header = header_for(element_bytes);
  file.write(std::as_bytes(std::span(&header, 1)));
}

MappedBytes::MappedBytes(const Path& path, std::size_t element_bytes) : mapping_(File::open(path)) {
  const Header header = header_for(element_bytes);
  if (mapping_.bytes().size() < sizeof header ||
      std::memcmp(mapping_.bytes().data(), &header, sizeof header) != 0)
    throw Error("{} was not written by this congru", path.string());
}

std::span<const std::byte> MappedBytes::bytes() const { return mapping_.bytes().subspan(sizeof(Header)); }

}  // namespace congru
