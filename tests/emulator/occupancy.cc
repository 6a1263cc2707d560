#include "tests/emulator/occupancy.h"

#include <algorithm>

namespace congru::emulator {

int blocks_each_multiprocessor(const Settings& settings, int threads) {
  constexpr int kRegisters = 65536;
  const int architecture = settings.architecture;
  const int shared_kib = architecture < 80 ? 64 : architecture == 80 ? 164 : architecture < 90 ? 100 : 228;
  return std::min(kRegisters / (128 * threads), shared_kib / 48);
}

// A cluster stays within one group of multiprocessors. An H100's 132 are taken as six groups of 16 and two of
// 18.
int resident_clusters(const Settings& settings, int threads, int blocks_each_cluster) {
  const int groups = std::max(1, settings.multiprocessors / 16);
  const int pairs = settings.multiprocessors / 2;
  int clusters = 0;
  for (int group = 0; group < groups; ++group) {
    const int multiprocessors = 2 * (pairs * (group + 1) / groups - pairs * group / groups);
    clusters += multiprocessors * blocks_each_multiprocessor(settings, threads) / blocks_each_cluster;
  }
  return clusters;
}

}  // namespace congru::emulator
