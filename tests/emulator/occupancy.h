#pragma once

#include "tests/emulator/settings.h"

// How much of a kernel a GPU runs at once. The emulator cannot know what nvcc would give a kernel, so it
// assumes what the persistent GRU kernels take: 128 registers a thread, and nearly 48 KiB of shared memory.

namespace congru::emulator {

int blocks_each_multiprocessor(const Settings& settings, int threads);
int resident_clusters(const Settings& settings, int threads, int blocks_each_cluster);

}  // namespace congru::emulator
