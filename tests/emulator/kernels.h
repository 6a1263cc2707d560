#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <typeinfo>
#include <vector>

// What kernel_language.h calls in the emulator.

namespace congru::emulator {

// What a kernel's argument points to, if that is a cuda::Staged.
struct StagedArguments {
  std::size_t bytes = 0;
  // What is left in padding could make a word look like a pointer.
  void (*clear_padding)(std::span<std::byte>) = nullptr;
};

struct Kernel {
  const std::type_info* signature;  // Its lambda's type tells where it comes from.
  void (*function)();
  // Calls `function` with the arguments.
  void (*invoke)(void (*function)(), const void* arguments);
  std::vector<std::byte> arguments;  // With zeros in all padding.
  StagedArguments staged;
};

cudaError_t launch(const cudaLaunchConfig_t& config, Kernel kernel);

// The rest is for a thread of a running kernel.

// Within one call of a kernel, each always gives the same.
[[gnu::const]] uint3 thread_index();
[[gnu::const]] uint3 block_index();
[[gnu::const]] uint3 block_size();
[[gnu::const]] uint3 grid_size();

void block_barrier();
// Offers a value to the warp, and returns the one that the lane `own lane ^ lane_mask` offers.
std::uint64_t warp_exchange(unsigned members, std::uint64_t value, int lane_mask);
// The block's own shared memory, which starts as NaN.
void* block_memory(std::size_t size);
// See ops/cuda/cluster.cuh.
void cluster_barrier();
void init_mbarrier(std::uint64_t& mbarrier);
void expect_bytes(std::uint64_t& mbarrier, int bytes);
void wait_for_phase(std::uint64_t& mbarrier, int phase);
void send_to_block(int block, float value, float& place, std::uint64_t& mbarrier);
// Before each load and store. Outside a kernel it does nothing.
void check_access(std::uintptr_t address, std::size_t size);
[[noreturn]] void report_misaligned(std::uintptr_t address);

}  // namespace congru::emulator
