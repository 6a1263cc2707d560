#pragma once

// What nvcc adds to C++, for the host compiler. The build puts this in front of each .cu file, and compiles
// those with GCC's -fsanitize=kernel-address, which makes each load and store call a function below, and
// with -fsanitize=alignment.

#include <cuda_runtime.h>

#include <cmath>
#include <cstring>
#include <type_traits>

#include "ops/cuda/staged.h"
#include "tests/emulator/kernels.h"

namespace congru::emulator {

// Like a tuple, but it can be copied as bytes. Handing them to a kernel needs no check.
template <class... Values>
struct Arguments {
  [[gnu::no_sanitize_address]] void apply(auto function, const auto&... earlier) const {
    function(earlier...);
  }
};
template <class First, class... Rest>
struct Arguments<First, Rest...> {
  Arguments(First value, Rest... others) : first(value), rest(others...) {}
  [[gnu::no_sanitize_address]] void apply(auto function, const auto&... earlier) const {
    rest.apply(function, earlier..., first);
  }

  First first;
  Arguments<Rest...> rest;
};

StagedArguments staged_in(const auto&... /*arguments*/) { return {}; }
template <class T>
StagedArguments staged_in(const cuda::Staged<T>& staged) {
  const auto clear = [](std::span<std::byte> bytes) {
    for (std::size_t at = 0; at < bytes.size(); at += sizeof(T))
      __builtin_clear_padding(reinterpret_cast<T*>(&bytes[at]));
  };
  return {staged.count * sizeof(T), clear};
}

template <class... Parameters, class... Given>
cudaError_t launch_kernel(const cudaLaunchConfig_t* config, void (*function)(Parameters...),
                          Given&&... given) {
  using Packed = Arguments<Parameters...>;
  static_assert((std::is_trivially_copy_constructible_v<Parameters> && ...), "arguments are copied as bytes");
  Packed packed(given...);
  // GCC 12 clears the wrong bytes if padding follows an array of over 64 bytes, so no kernel takes one.
  __builtin_clear_padding(&packed);
  const auto bytes = std::as_bytes(std::span(&packed, 1));
  const auto invoke = [](void (*erased)(), const void* arguments) __attribute__((no_sanitize_address)) {
    static_cast<const Packed*>(arguments)->apply(reinterpret_cast<void (*)(Parameters...)>(erased));
  };
  return launch(*config, {&typeid(function),
                          reinterpret_cast<void (*)()>(function),
                          invoke,
                          {bytes.begin(), bytes.end()},
                          staged_in(given...)});
}

}  // namespace congru::emulator

#define cudaLaunchKernelEx ::congru::emulator::launch_kernel
#define threadIdx (::congru::emulator::thread_index())
#define blockIdx (::congru::emulator::block_index())
#define blockDim (::congru::emulator::block_size())
#define gridDim (::congru::emulator::grid_size())
// One block runs at a time. A kernel with clusters must use `block_memory` instead.
#undef __shared__
#define __shared__ static
#define __launch_bounds__(...)
#define __builtin_assume(...)

inline void __syncthreads() { congru::emulator::block_barrier(); }

template <class T>
T __shfl_xor_sync(unsigned members, T value, int lane_mask) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = congru::emulator::warp_exchange(members, bits, lane_mask);
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

// In place of ops/cuda/cluster.cuh.
namespace congru::cuda {

template <class T>
T& block_memory() {
  return *static_cast<T*>(emulator::block_memory(sizeof(T)));
}
inline void sync_cluster() { emulator::cluster_barrier(); }
using emulator::expect_bytes;
using emulator::init_mbarrier;
using emulator::send_to_block;
using emulator::wait_for_phase;

}  // namespace congru::cuda

// They are hidden, so that they are not mixed up with those of a real address sanitizer.
#define CONGRU_HOOK extern "C" __attribute__((weak, visibility("hidden"), no_sanitize_address)) void
#define CONGRU_ACCESS_HOOKS(name, parameters, size)                                  \
  CONGRU_HOOK __asan_load##name##_noabort parameters {                               \
    congru::emulator::check_access(reinterpret_cast<std::uintptr_t>(address), size); \
  }                                                                                  \
  CONGRU_HOOK __asan_store##name##_noabort parameters {                              \
    congru::emulator::check_access(reinterpret_cast<std::uintptr_t>(address), size); \
  }
CONGRU_ACCESS_HOOKS(1, (void* address), 1)
CONGRU_ACCESS_HOOKS(2, (void* address), 2)
CONGRU_ACCESS_HOOKS(4, (void* address), 4)
CONGRU_ACCESS_HOOKS(8, (void* address), 8)
CONGRU_ACCESS_HOOKS(16, (void* address), 16)
CONGRU_ACCESS_HOOKS(N, (void* address, long size), size)
CONGRU_HOOK __ubsan_handle_type_mismatch_v1(void* /*place*/, void* address) {
  congru::emulator::report_misaligned(reinterpret_cast<std::uintptr_t>(address));
}
CONGRU_HOOK __asan_handle_no_return() {}
CONGRU_HOOK __asan_before_dynamic_init(const void*) {}
CONGRU_HOOK __asan_after_dynamic_init() {}
