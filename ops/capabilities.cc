#include "ops/capabilities.h"

#include <fmt/format.h>

#include <array>

namespace congru {

std::vector<Capability> capabilities() {
  constexpr std::array<Use, 14> kUses{{{Operation::kGru},
                                       {Operation::kSoftmax},
                                       {Operation::kSampledSoftmax},
                                       {Operation::kDropout},
                                       {Operation::kLookup},
                                       {Operation::kLookup, true},
                                       {Operation::kNorm},
                                       {Operation::kNorm, true},
                                       {Operation::kUpdate},
                                       {Operation::kUpdate, true},
                                       {Operation::kPooling},
                                       {Operation::kAttention},
                                       {Operation::kElementwise},
                                       {Operation::kRanking}}};
  constexpr int kTuring = 75;  // The oldest that CUDA 13 compiles for.
  constexpr int kAmpere = 80;  // The first with TF32 and bfloat16.
  std::vector<Capability> table;
  for (const Use use : kUses) {
    const bool gru = use.operation == Operation::kGru;
    const bool multiplies = gru || use.operation == Operation::kSoftmax ||
                            use.operation == Operation::kSampledSoftmax ||
                            use.operation == Operation::kAttention;
    const int reduced = multiplies ? kAmpere : kTuring;
    table.push_back({Backend::kCpu, Precision::kFp32, use});
    table.push_back({Backend::kCpu, Precision::kBf16, use});
    table.push_back({Backend::kCuda, Precision::kFp32, use, kTuring, gru ? 90000 : 0});
    table.push_back({Backend::kCuda, Precision::kTf32, use, reduced, gru ? 90000 : 0});
    table.push_back({Backend::kCuda, Precision::kBf16, use, reduced, gru ? 91300 : 0});
  }
  return table;
}

std::optional<Capability> find_capability(Backend backend, Precision precision, Use use) {
  for (const Capability& row : capabilities()) {
    if (row.backend == backend && row.precision == precision && row.use == use) return row;
  }
  return std::nullopt;
}

std::string name_of(Use use) {
  constexpr std::array kNames{"lookup", "GRU",     "softmax",   "sampled softmax", "dropout", "norm",
                              "update", "pooling", "attention", "activation",      "ranking"};
  return fmt::format("the {}{}", use.by_rows ? "row-sparse " : "",
                     kNames.at(static_cast<std::size_t>(use.operation)));
}

std::string_view name_of(FastPath path) {
  return std::array{"CUDA graph replay", "the persistent GRU kernel", "cuDNN's GRU for large batches"}.at(
      static_cast<std::size_t>(path));
}

std::string_view name_of(Precision precision) {
  return std::array{"fp32", "tf32", "bf16"}.at(static_cast<std::size_t>(precision));
}

}  // namespace congru
