#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "ops/matrix.h"

// What tasks tell the scheduler of their time and memory, for a trace or a benchmark.

namespace congru {

enum class Reporting : std::uint8_t { kNone, kMemory, kMemoryAndSpans };

enum class Activity : std::uint8_t {
  kLoad,
  kSave,
  // Of the scheduler.
  kStep,
  kEvaluate,
  kExport,
  // Of a worker.
  kPull,
  kTakeWeights,
  kCompute,
  // Of a shard.
  kServe,
  kSum,
  kUpdate
};

constexpr std::string_view name_of(Activity activity) {
  return std::array{"load",         "save",    "step",  "evaluate", "export", "pull",
                    "take weights", "compute", "serve", "sum",      "update"}
      .at(static_cast<std::size_t>(activity));
}

// In seconds on the task's own clock.
struct Span {
  Activity activity = Activity::kLoad;
  double begin = 0;
  double end = 0;
};

struct Timeline {
  double sent_at = 0;
  Index peak_bytes = 0;  // Of the task's process.
  std::vector<Span> spans;
};

}  // namespace congru
