#include "tests/emulator/memory.h"

#include <sys/mman.h>

#include <cstring>

#include "tests/emulator/misuse.h"

namespace congru::emulator {
namespace {

// What cudaMalloc promises. Addresses have no more, so that a program cannot come to rely on more.
constexpr std::size_t kAlignment = 256;
constexpr std::size_t kGap = std::size_t{1} << 16U;

std::unique_ptr<std::byte[]> full_of_nan(std::size_t size) {
  auto contents = std::make_unique_for_overwrite<std::byte[]>(size);
  std::memset(contents.get(), 0xFF, size);
  return contents;
}

const Allocation* last_up_to(const std::map<std::uintptr_t, Allocation>& all, std::uintptr_t address) {
  const auto after = all.upper_bound(address);
  return after == all.begin() ? nullptr : &std::prev(after)->second;
}

bool holds(const Allocation* allocation, std::uintptr_t address, std::size_t size) {
  return allocation != nullptr && allocation->contents &&
         address + size <= allocation->address + allocation->size;
}

}  // namespace

Memory::Memory()
    : base_(address_of(
          ::mmap(nullptr, kAddressSpace, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))),
      next_(base_ + kGap) {
  require(base_ != address_of(MAP_FAILED), "2 TiB of addresses could not be reserved; see `ulimit -v`");
}

void* Memory::allocate(int gpu, std::size_t size) {
  const std::uintptr_t address = next_ + kAlignment;
  next_ += (size / kGap + 2) * kGap;
  require(is_gpu_address(next_), "the emulator has run out of addresses");
  allocations_[address] = {address, size, gpu, full_of_nan(size)};
  used_[gpu] += size;
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

const Allocation& Memory::allocation_at(const void* pointer) const {
  const auto found = allocations_.find(address_of(pointer));
  require(found != allocations_.end() && found->second.contents,
          "the pointer is not from cudaMalloc, or is freed already");
  return found->second;
}

void Memory::free(const void* pointer) {
  const Allocation& allocation = allocation_at(pointer);
  used_[allocation.gpu] -= allocation.size;
  allocations_.at(allocation.address).contents.reset();
}

const Allocation* Memory::find(int gpu, std::uintptr_t address, std::size_t size) const {
  const Allocation* const allocation = last_up_to(allocations_, address);
  return holds(allocation, address, size) && allocation->gpu == gpu ? allocation : nullptr;
}

std::string Memory::describe(std::uintptr_t address, std::size_t size) const {
  const Allocation* const allocation = last_up_to(allocations_, address);
  if (address == 0) return "a null pointer";
  if (!is_gpu_address(address) || allocation == nullptr)
    return "memory that is outside the allocations that it was given, or on the host";
  if (!allocation->contents) return fmt::format("freed memory of GPU {}", allocation->gpu);
  if (holds(allocation, address, size)) return fmt::format("memory of GPU {}", allocation->gpu);
  return fmt::format("{} bytes at offset {} of an allocation of only {} bytes", size,
                     address - allocation->address, allocation->size);
}

void* Memory::pin(std::size_t size) {
  std::unique_ptr<std::byte[]> contents = full_of_nan(size);
  void* const pointer = contents.get();
  pinned_[address_of(pointer)] = {address_of(pointer), size, 0, std::move(contents)};
  return pointer;
}

void Memory::unpin(const void* pointer) {
  require(pinned_.erase(address_of(pointer)) == 1,
          "the pointer is not from cudaMallocHost, or is freed already");
}

bool Memory::is_pinned(const void* pointer, std::size_t size) const {
  return holds(last_up_to(pinned_, address_of(pointer)), address_of(pointer), size);
}

}  // namespace congru::emulator
