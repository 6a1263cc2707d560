#include "data/batches/array_file.h"

#include <sys/mman.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <system_error>

#include "base/error.h"

namespace congru {
namespace {

struct Header {
  std::array<char, 8> magic{'c', 'o', 'n', 'g', 'r', 'u', 'A', '\n'};
  std::uint32_t version = 1;
  std::uint32_t element_bytes = 0;

  bool operator==(const Header&) const = default;
};

Header header_for(std::size_t element_bytes) {
  return {.element_bytes = static_cast<std::uint32_t>(element_bytes)};
}

}  // namespace

void write_array_header(File& file, std::size_t element_bytes) {
  const Header header = header_for(element_bytes);
  file.write(std::as_bytes(std::span(&header, 1)));
}

MappedBytes::MappedBytes(const Path& path, std::size_t element_bytes) {
  const File file = File::open(path);
  Header header;
  file.read(0, std::as_writable_bytes(std::span(&header, 1)));
  if (header != header_for(element_bytes)) throw Error("{} was not written by this congru", path.string());
  const auto size = static_cast<std::size_t>(file.size());
  void* const memory = ::mmap(nullptr, size, PROT_READ, MAP_SHARED, file.descriptor(), 0);
  if (memory == MAP_FAILED) {
    throw Error("cannot map {}: {}", path.string(), std::generic_category().message(errno));
  }
  mapping_ = {static_cast<std::byte*>(memory), size};
}

MappedBytes::~MappedBytes() { ::munmap(mapping_.data(), mapping_.size()); }

std::span<const std::byte> MappedBytes::bytes() const { return mapping_.subspan(sizeof(Header)); }

void MappedBytes::drop_pages() const { ::madvise(mapping_.data(), mapping_.size(), MADV_DONTNEED); }

}  // namespace congru
