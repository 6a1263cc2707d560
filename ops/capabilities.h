#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ops/gpu.h"
#include "ops/gru.h"

// What each back end can run. The planner reads this table and the conformance tests walk it.

namespace congru {

enum class Backend : std::uint8_t { kCpu, kCuda };
enum class Operation : std::uint8_t {
  kLookup,
  kGru,
  kSoftmax,
  kSampledSoftmax,
  kDropout,
  kNorm,
  kUpdate,
  kPooling,
  kAttention,
  kElementwise,
  kRanking
};

// An operation on one kind of storage.
struct Use {
  Operation operation = Operation::kLookup;
  bool by_rows = false;

  bool operator==(const Use&) const = default;
};

// What a model asks `Device::make_gru` for.
struct GruUses {
  std::vector<GruShape> shapes;
  bool full_lanes = false;  // In training. Otherwise the lanes have different lengths.
};

struct WantedPaths {
  bool graphs = true;
  bool persistent_kernel = true;
};

struct Capability {
  Backend backend;
  Precision precision;
  Use use;
  int oldest_architecture = 0;
  int oldest_cudnn = 0;  // As cudnnGetVersion gives it.
};

std::vector<Capability> capabilities();
std::optional<Capability> find_capability(Backend backend, Precision precision, Use use);

// Such as "the row-sparse update".
std::string name_of(Use use);
std::string_view name_of(Precision precision);
std::string_view name_of(FastPath path);

}  // namespace congru
