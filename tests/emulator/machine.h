#pragma once

#include <mutex>
#include <span>
#include <utility>

#include "tests/emulator/handles.h"
#include "tests/emulator/memory.h"
#include "tests/emulator/settings.h"
#include "tests/emulator/streams.h"

namespace congru::emulator {

struct Gpu {
  int physical = 0;  // Its number before CUDA_VISIBLE_DEVICES is applied.
  bool has_context = false;
  cudaError_t failure = cudaSuccess;  // Like a real one, it stays for good.
  std::shared_ptr<Stream> default_stream;
  int streams_made = 0;
  int fault_occasions = 0;
  Counts counts;
  std::optional<std::vector<std::shared_ptr<TraceEntry>>> trace;
};

// What all stand-ins share. NVIDIA's functions take no such argument, so a process has one.
struct Machine {
  explicit Machine(std::string_view settings_text) { reset(settings_text); }

  void reset(std::string_view settings_text);

  // The calling thread's GPU. As in CUDA, the first use of a GPU makes a context on it.
  int current_gpu();
  std::shared_ptr<Stream> make_stream(int gpu);
  const std::shared_ptr<Stream>& stream(cudaStream_t handle);
  // For a call that gives the stream work, which only the current GPU's streams may get.
  const std::shared_ptr<Stream>& own_stream(cudaStream_t handle);
  // Queues the work, or adds it to the stream's capture. `count` is the field of Counts that it adds to.
  void enqueue(Stream& stream, Work work, std::int64_t Counts::*count = &Counts::launches);
  // For a call that may synchronize, which would break a capture.
  void forbid_during_capture() const;

  // For running work: the contents of its GPU's memory there.
  std::span<std::byte> contents(const void* pointer, std::size_t size, const char* what);
  // Counts an occasion for the fault, and returns whether it is to happen now.
  bool strikes(Fault fault, int gpu);
  // Appends a line to the file that the settings name.
  void log(const std::string& line) const;

  std::mutex mutex;
  Settings settings;
  std::vector<Gpu> gpus;
  Memory memory;
  Handles<cudaStream_t, Stream> stream_handles{"stream"};
  std::vector<std::shared_ptr<Stream>> streams;
  const char* call = "";
  struct {
    const Work* work = nullptr;
    int gpu = 0;
  } running;
};

Machine& machine();

// What CUDA keeps for each thread of the host.
struct ThreadState {
  int gpu = 0;
  cudaError_t last_error = cudaSuccess;
};
ThreadState& thread_state();

// Begins every stand-in. One call runs at a time.
class Call {
 public:
  explicit Call(const char* name = __builtin_FUNCTION()) : name_(name), lock_(machine().mutex) {
    machine().call = name_;
  }

  // Blocks, and lets other threads make calls meanwhile.
  void wait_for(const Mark& mark);

 private:
  const char* name_;
  std::unique_lock<std::mutex> lock_;
};

std::uint64_t hash_of(std::span<const std::byte> bytes, std::uint64_t seed = 0);

}  // namespace congru::emulator
