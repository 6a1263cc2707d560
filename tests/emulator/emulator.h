#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

// Emulated GPUs: stand-ins for NVIDIA's libraries, which run the CUDA module's own sources on the CPU. A
// call that breaks a library's rules prints the reason and aborts. docs/emulator.md has the settings.
//
// This header is for a test that links the emulator. A program that only loads it is set up through the
// environment variable CONGRU_EMULATOR.

namespace congru::emulator {

// What a program has asked of one GPU.
struct Counts {
  std::int64_t launches = 0;        // Kernels, library calls, graphs, and copies or fills within the GPU.
  std::int64_t work_in_graphs = 0;  // What the graphs' launches have held.
  // Products that miss one of cuBLAS's conditions for its tensor-core kernels, as often as they are run.
  std::int64_t misaligned_products = 0;
  std::int64_t uploads = 0;
  std::int64_t upload_bytes = 0;
  std::int64_t downloads = 0;
  std::int64_t download_bytes = 0;
  std::int64_t waits = 0;        // Times that the host learnt that more of a stream's work was done.
  std::int64_t allocations = 0;  // Of GPU memory and of pinned memory.
  std::int64_t captures = 0;
  std::int64_t graph_launches = 0;
  std::int64_t collectives = 0;  // A group counts once.
};

// A piece of work that a GPU has been given.
struct TraceEntry {
  std::string name;
  std::int64_t waits_before = 0;  // Counts::waits when the work was queued.
  // The bytes that it has read or written so far, by the address and the size of their allocation.
  std::map<std::pair<std::uintptr_t, std::size_t>, std::size_t> bytes;
};

// Starts again with these settings, such as "gpus=2 seed=7". Nothing of the earlier GPUs may be in use.
void configure(std::string_view settings);

Counts counts(int gpu);
// Whether any call has made a context on the GPU.
bool touched(int gpu);
// All work since the last call, in the order in which it was queued. The first call starts the recording.
std::vector<TraceEntry> take_trace(int gpu);

}  // namespace congru::emulator
