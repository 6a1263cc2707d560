#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "tests/emulator/block_runner.h"

namespace congru::emulator {

// The shared memory and the mbarriers of the blocks that are running. The functions are those of
// ops/cuda/cluster.cuh, for the running thread.
class Cluster {
 public:
  Cluster(BlockRunner& runner, unsigned blocks) : runner_(runner), blocks_(blocks) {}

  // For the next blocks of the grid.
  void reset();

  void* block_memory(std::size_t size);
  bool is_own_memory(std::uintptr_t address, std::size_t size) const;
  void init_mbarrier(std::uint64_t& mbarrier);
  void expect_bytes(std::uint64_t& mbarrier, int bytes);
  void wait_for_phase(std::uint64_t& mbarrier, int phase);
  void send_to_block(int block, float value, float& place, std::uint64_t& mbarrier);

 private:
  struct Mbarrier {
    int phase = 0;
    bool expecting = false;
    int missing_bytes = 0;
  };

  Mbarrier& state_of(const std::uint64_t& mbarrier);
  void count(const std::uint64_t& mbarrier, int missing_bytes);
  template <class T>
  T& in_block(int block, T& own);

  BlockRunner& runner_;
  unsigned blocks_;
  std::size_t block_bytes_ = 0;
  std::vector<std::byte> memory_;
  std::map<const void*, Mbarrier> mbarriers_;
};

}  // namespace congru::emulator
