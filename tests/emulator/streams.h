#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "tests/emulator/emulator.h"

namespace congru::emulator {

struct Stream;

// The point in a stream after its first `count` pieces of work. It is what an event records.
struct Mark {
  std::shared_ptr<Stream> stream;
  std::int64_t count = 0;

  bool reached() const;
};

struct Work {
  std::string name;
  std::function<void()> run;  // Null once it has run.
  // For a collective, whose `run` only hands in this rank's part. False while other ranks are missing.
  std::function<bool()> finish;
  std::optional<Mark> after;
  std::shared_ptr<TraceEntry> trace;
};

struct Capture {
  cudaStreamCaptureMode mode;
  std::thread::id thread;
  std::vector<Work> work;
  bool invalidated = false;
};

struct Stream {
  int gpu = 0;
  int number = 0;  // Among its GPU's streams.
  std::deque<Work> queue;
  std::int64_t done = 0;
  std::int64_t seen_done = 0;  // As far as the host knows.
  std::int64_t polled = 0;     // The furthest point that the host has asked about.
  bool advancing = false;
  std::optional<Capture> capture;
};

inline bool Mark::reached() const { return stream->done >= count; }
inline Mark end_of(const std::shared_ptr<Stream>& stream) {
  return {stream, stream->done + std::ssize(stream->queue)};
}

// Does the work that the mark depends on and, as the seed decides, other work that is ready. Nothing runs at
// any other time. Returns false if a collective still waits for another rank.
bool advance(const Mark& mark);

// The same for the same arguments and Settings::seed.
std::uint64_t seeded_bits(std::initializer_list<std::int64_t> keys);

}  // namespace congru::emulator
