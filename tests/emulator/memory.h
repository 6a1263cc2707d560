#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>

namespace congru::emulator {

struct Allocation {
  std::uintptr_t address = 0;
  std::size_t size = 0;
  int gpu = 0;
  std::unique_ptr<std::byte[]> contents;  // Null once it is freed.
};

// The memory of all GPUs. The addresses that a program gets lie in a range that the host can neither read
// nor write, and are never given out twice. The contents are elsewhere, where only the emulator finds them.
// New memory has all bits set, which is NaN in every floating type.
class Memory {
 public:
  Memory();

  void* allocate(int gpu, std::size_t size);
  // The live allocation that starts at the pointer.
  const Allocation& allocation_at(const void* pointer) const;
  void free(const void* pointer);
  std::size_t used(int gpu) { return used_[gpu]; }

  bool is_gpu_address(std::uintptr_t address) const { return address - base_ < kAddressSpace; }
  // The live allocation of that GPU in which all those bytes lie, or null.
  const Allocation* find(int gpu, std::uintptr_t address, std::size_t size) const;
  // Such as "freed memory of GPU 1".
  std::string describe(std::uintptr_t address, std::size_t size) const;

  void* pin(std::size_t size);
  void unpin(const void* pointer);
  bool is_pinned(const void* pointer, std::size_t size) const;

 private:
  static constexpr std::size_t kAddressSpace = std::size_t{1} << 41U;

  std::uintptr_t base_;
  std::uintptr_t next_;
  std::map<std::uintptr_t, Allocation> allocations_;
  std::map<std::uintptr_t, Allocation> pinned_;
  std::map<int, std::size_t> used_;
};

inline std::uintptr_t address_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

}  // namespace congru::emulator
