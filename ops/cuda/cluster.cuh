#pragma once

#include <cstdint>

// From compute capability 9.0 on, the blocks of a cluster run at the same time and can write to each other's
// shared memory. These are the instructions for that. The emulator has its own, so only nvcc reads them.

#ifdef __CUDACC__

#if __CUDA_ARCH__ >= 900
#define CONGRU_CLUSTER_ASM(...) asm volatile(__VA_ARGS__)
#else
#define CONGRU_CLUSTER_ASM(...) __trap()
#endif

// A plain acquire at the cluster's scope empties L1. Since CUDA 12.8 it can be limited to shared memory.
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
#define CONGRU_WAIT_ORDER "relaxed"
#define CONGRU_AFTER_WAIT "fence.acquire.sync_restrict::shared::cluster.cluster;"
#else
#define CONGRU_WAIT_ORDER "acquire"
#define CONGRU_AFTER_WAIT ""
#endif

namespace congru::cuda {

// Shared memory, at the same address in every block.
template <class T>
__device__ T& block_memory() {
  __shared__ T memory;
  return memory;
}

__device__ inline unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

// A barrier for all threads of the cluster.
__device__ inline void sync_cluster() {
  CONGRU_CLUSTER_ASM("barrier.cluster.arrive;\n barrier.cluster.wait;" ::: "memory");
}

// An mbarrier counts the bytes that other blocks send to this one. Its phase ends, and the next one begins,
// when one thread has called `expect_bytes` and that many have arrived.
__device__ inline void init_mbarrier([[maybe_unused]] std::uint64_t& mbarrier) {
  CONGRU_CLUSTER_ASM("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(shared_address(&mbarrier)) : "memory");
}

__device__ inline void expect_bytes([[maybe_unused]] std::uint64_t& mbarrier, [[maybe_unused]] int bytes) {
  CONGRU_CLUSTER_ASM(
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(&mbarrier)), "r"(bytes)
      : "memory");
}

// Phases are numbered from 0. The one after `phase` must not have ended yet. The senders release at the
// cluster's scope, so this acquires there. If they never send, it fails the launch and does not hang the GPU.
__device__ inline void wait_for_phase([[maybe_unused]] std::uint64_t& mbarrier, [[maybe_unused]] int phase) {
  [[maybe_unused]] constexpr int kMostTries = 1 << 28;
  CONGRU_CLUSTER_ASM(
      "{\n .reg .pred ended, patient;\n .reg .b32 tries;\n mov.b32 tries, 0;\n"
      "AGAIN: mbarrier.try_wait.parity." CONGRU_WAIT_ORDER
      ".cluster.shared::cta.b64 ended, [%0], %1;\n"
      "@ended bra ENDED;\n"
      "add.s32 tries, tries, 1;\n"
      "setp.lt.s32 patient, tries, %2;\n"
      "@patient bra AGAIN;\n"
      "trap;\n"
      "ENDED: " CONGRU_AFTER_WAIT "\n }" ::"r"(shared_address(&mbarrier)),
      "r"(phase & 1), "n"(kMostTries)
      : "memory");
}

// Writes to that block's `place`, and counts the bytes at that block's `mbarrier`. It does not wait.
__device__ inline void send_to_block([[maybe_unused]] int block, [[maybe_unused]] float value,
                                     [[maybe_unused]] float& place,
                                     [[maybe_unused]] std::uint64_t& mbarrier) {
  CONGRU_CLUSTER_ASM(
      "{\n .reg .b32 place, counter;\n"
      "mapa.shared::cluster.u32 place, %2, %0;\n"
      "mapa.shared::cluster.u32 counter, %3, %0;\n"
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [place], %1, [counter];\n }" ::"r"(
          block),
      "r"(__float_as_uint(value)), "r"(shared_address(&place)), "r"(shared_address(&mbarrier))
      : "memory");
}

}  // namespace congru::cuda

#endif
