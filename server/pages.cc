#include "server/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <new>

namespace congru {

Pages::~Pages() {
  if (data_ != nullptr) ::munmap(data_, bytes_);
}

// The kernel aligns only a mapping of whole huge pages, and would otherwise break them up when it moves them.
void Pages::remap(Index needed) {
  constexpr Index kHugePageBytes = Index{1} << 21;
  const Index bytes = round_up(2 * needed, 2 * needed < kHugePageBytes ? 1 << 14 : kHugePageBytes);
  void* const mapped = data_ == nullptr ? ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                                                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)
                                        : ::mremap(data_, bytes_, bytes, MREMAP_MAYMOVE);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  ::madvise(mapped, bytes, MADV_HUGEPAGE);
  data_ = static_cast<std::byte*>(mapped);
  bytes_ = bytes;
}

void Pages::release_from(Index bytes) {
  const Index kept = round_up(bytes, ::sysconf(_SC_PAGESIZE));
  if (kept < bytes_) ::madvise(data_ + kept, bytes_ - kept, MADV_DONTNEED);
}

}  // namespace congru
