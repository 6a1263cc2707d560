#include "tests/emulator/cluster.h"

#include <algorithm>

#include "tests/emulator/memory.h"
#include "tests/emulator/misuse.h"

namespace congru::emulator {
namespace {

constexpr std::byte kPartOfNan{0xFF};

}  // namespace

void Cluster::reset() {
  std::ranges::fill(memory_, kPartOfNan);
  mbarriers_.clear();
}

void* Cluster::block_memory(std::size_t size) {
  require(size <= 48 << 10, "{} bytes of static shared memory are beyond the limits", size);
  require(block_bytes_ == 0 || block_bytes_ == size, "only one type of block_memory in a kernel is emulated");
  block_bytes_ = size;
  memory_.resize(blocks_ * size, kPartOfNan);
  return &memory_[runner_.block_in_cluster() * size];
}

bool Cluster::is_own_memory(std::uintptr_t address, std::size_t size) const {
  const std::uintptr_t first = address_of(memory_.data()) + runner_.block_in_cluster() * block_bytes_;
  return address >= first && address + size <= first + block_bytes_;
}

template <class T>
T& Cluster::in_block(int block, T& own) {
  require(is_own_memory(address_of(&own), sizeof own), "a send names memory that is not shared");
  const std::size_t offset = (address_of(&own) - address_of(memory_.data())) % block_bytes_;
  return *reinterpret_cast<T*>(&memory_[block * block_bytes_ + offset]);
}

Cluster::Mbarrier& Cluster::state_of(const std::uint64_t& mbarrier) {
  const auto found = mbarriers_.find(&mbarrier);
  require(found != mbarriers_.end(), "an mbarrier is used before it is initialized");
  return found->second;
}

void Cluster::count(const std::uint64_t& mbarrier, int missing_bytes) {
  Mbarrier& state = state_of(mbarrier);
  state.missing_bytes += missing_bytes;
  if (!state.expecting || state.missing_bytes != 0) return;
  state = {.phase = state.phase + 1};
  runner_.wake(&mbarrier);
}

void Cluster::init_mbarrier(std::uint64_t& mbarrier) { mbarriers_[&mbarrier] = {}; }

void Cluster::expect_bytes(std::uint64_t& mbarrier, int bytes) {
  require(!std::exchange(state_of(mbarrier).expecting, true), "two threads expect bytes in one phase");
  count(mbarrier, bytes);
}

void Cluster::wait_for_phase(std::uint64_t& mbarrier, int phase) {
  if (state_of(mbarrier).phase == phase) runner_.sleep_on(&mbarrier);
  require(state_of(mbarrier).phase == phase + 1,
          "a thread waits for phase {} of an mbarrier that is in phase {}", phase, state_of(mbarrier).phase);
}

void Cluster::send_to_block(int block, float value, float& place, std::uint64_t& mbarrier) {
  require(block >= 0 && std::cmp_less(block, blocks_) && !runner_.has_ended(block),
          "a send goes to block {}, which is not in the cluster or has ended", block);
  in_block(block, place) = value;
  count(in_block(block, mbarrier), -static_cast<int>(sizeof value));
}

}  // namespace congru::emulator
