#include "comm/net/shared_heap.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "base/error.h"
#include "comm/net/secret.h"

namespace congru {
namespace {

std::string label_of(std::uint64_t token) { return fmt::format("congru-{:016x}", token); }

// A forked child, such as a DataLoader's worker, has no use for it.
std::byte* map_shared(int descriptor, Range block, int protection) {
  void* const memory = ::mmap(nullptr, block.count, protection, MAP_SHARED, descriptor, block.first);
  if (memory == MAP_FAILED)
    throw OutOfMemory(fmt::format("{} MiB more were needed", divide_up(block.count, 1 << 20)));
  ::madvise(memory, block.count, MADV_DONTFORK);
  return static_cast<std::byte*>(memory);
}

}  // namespace

std::shared_ptr<SharedHeap> SharedHeap::make() {
  // That limit would hold for this file too.
  if (rlimit limit{}; ::getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur != RLIM_INFINITY)
    return nullptr;
  const std::uint64_t token = random_id();
  const int descriptor = ::memfd_create(label_of(token).c_str(), MFD_CLOEXEC);
  return descriptor < 0 ? nullptr : std::make_shared<SharedHeap>(Name{::getpid(), descriptor, token});
}

SharedHeap::~SharedHeap() {
  for (const auto& [memory, block] : blocks_) ::munmap(const_cast<std::byte*>(memory), block.count);
  ::close(name_.descriptor);
}

// No part of the file is used twice, so what a peer has mapped never comes to mean something else.
std::byte* SharedHeap::map_block(Index bytes) {
  const Range block{size_, bytes};
  if (::ftruncate(name_.descriptor, block.end()) != 0)
    throw OutOfMemory("the memory for messages cannot grow");
  size_ = block.end();
  std::byte* const memory = map_shared(name_.descriptor, block, PROT_READ | PROT_WRITE);
  blocks_[memory] = block;
  return memory;
}

Memory SharedHeap::allocate(Index count) {
  const Index bytes = round_up(count * kFloatBytes, ::getpagesize());
  const std::lock_guard lock(mutex_);
  const auto spare =
      std::ranges::find(spares_, bytes, [&](const Spare& one) { return blocks_.at(one.memory).count; });
  std::byte* const memory = spare == spares_.end() ? map_block(bytes) : spare->memory;
  if (spare != spares_.end()) {
    spares_.erase(spare);
    std::memset(memory, 0, bytes);
  }
  return {reinterpret_cast<float*>(memory), [heap = shared_from_this(), memory](float* /*floats*/) {
            const std::lock_guard freeing(heap->mutex_);
            heap->spares_.push_back({memory, {}});
          }};
}

std::optional<SharedHeap::Place> SharedHeap::find(std::span<const std::byte> bytes) {
  const std::lock_guard lock(mutex_);
  const auto after = blocks_.upper_bound(bytes.data());
  if (after == blocks_.begin()) return std::nullopt;
  const auto& [memory, block] = *std::prev(after);
  const Range own{bytes.data() - memory, std::ssize(bytes)};
  return own.end() <= block.count ? std::optional(Place{block, own}) : std::nullopt;
}

Index SharedHeap::trim() {
  constexpr double kSpareSeconds = 1;
  const std::lock_guard lock(mutex_);
  for (; !spares_.empty() && spares_.front().since_freed.seconds() > kSpareSeconds;
       spares_.pop_front(), ++blocks_trimmed_) {
    const Range block = blocks_.extract(spares_.front().memory).mapped();
    ::munmap(spares_.front().memory, block.count);
    ::fallocate(name_.descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, block.first, block.count);
  }
  return blocks_trimmed_;
}

ForeignHeap::ForeignHeap(SharedHeap::Name name) {
  const std::string path = fmt::format("/proc/{}/fd/{}", name.pid, name.descriptor);
  std::error_code error;
  if (std::filesystem::read_symlink(path, error).native().find(label_of(name.token)) != std::string::npos)
    descriptor_ = ::open(path.c_str(), O_RDWR | O_CLOEXEC);
}

ForeignHeap::~ForeignHeap() {
  if (is_open()) ::close(descriptor_);
}

std::shared_ptr<std::byte> ForeignHeap::map(Range block, bool writable) {
  if (const auto found = blocks_.find({block.first, block.count}); found != blocks_.end())
    return found->second;
  const Index size = ::lseek(descriptor_, 0, SEEK_END);
  if (block.first < 0 || block.count <= 0 || block.first > size || block.count > size - block.first)
    throw Error("a payload is outside its sender's memory");
  return blocks_[{block.first, block.count}] = std::shared_ptr<std::byte>(
             map_shared(descriptor_, block, writable ? PROT_READ | PROT_WRITE : PROT_READ),
             [block](std::byte* memory) { ::munmap(memory, block.count); });
}

}  // namespace congru
