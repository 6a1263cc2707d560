#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ops/capabilities.h"
#include "ops/optimizer.h"
#include "ops/safetensors.h"

namespace congru {

// A place in ModelInfo::parameters.
using ParameterId = Index;

enum class Storage : std::uint8_t {
  kDense,
  kRows,     // Pulled, pushed and updated by rows.
  kCarried,  // Rows that a step assigns for the next one. Checkpointed, but not trained or exported.
};

// A parameter's optimizer, in place of the run's.
struct OwnRule {
  Optimizer optimizer;
  double rate_factor = 1;  // Multiplies the run's rate.
};

// When an id of a table for any id gets a row, and when it loses it. 0 is no limit.
struct AnyId {
  static constexpr Index kHighestCap = Index{1} << 35;

  Index min_count = 1;
  Index max_rows = 0;
  Index max_idle_steps = 0;
};

// Of a table's starting values: uniform within `spread` of the mean, or normal with that deviation.
struct Distribution {
  bool normal = false;
  double mean = 0;
  double spread = 0;
  double lowest = -std::numeric_limits<double>::infinity();  // A normal one is truncated to these.
  double highest = std::numeric_limits<double>::infinity();
};

// A parameter as its program knows it. The store keeps each as a matrix of float32.
struct TensorForm {
  Shape shape;
  std::string type = "float32";
  std::vector<std::string> aliases;  // Its other names, as of tied weights.
};

// A parameter's weights are slot 0, and the optimizer's moments follow.
constexpr int kWeightSlot = 0;
constexpr int kMostSlots = 3;

struct ParameterSpec {
  std::string name;
  Shape shape;
  Storage storage = Storage::kDense;
  float bound = 0;            // It starts uniform within this distance of zero...
  std::vector<float> values;  // ...unless these are given.
  std::string alias;     // Another name under which a file of weights may repeat it, as for a tied table.
  bool frozen = false;   // Workers push nothing for it, and it has no optimizer state.
  bool is_bf16 = false;  // Of a table: its weights are kept in bfloat16, and its optimizer state in float32.
  // Only in a store.
  std::optional<OwnRule> rule;
  std::optional<AnyId> any_id;               // Then its shape has 0 rows.
  std::optional<Distribution> distribution;  // In place of `bound`.
  bool has_fixed_shape = false;              // See Store::Initial.
  std::optional<Index> padding_row;          // It starts as zeros.
  std::optional<TensorForm> form;

  Index rows() const { return shape.front(); }
  Index cols() const { return shape.size() > 1 ? shape[1] : 1; }
  Index size() const { return rows() * cols(); }
  Index moment_cols() const { return rule ? rule->optimizer.moment_cols(cols()) : cols(); }
  Index slot_cols(int slot) const { return slot == kWeightSlot ? cols() : moment_cols(); }
  // The 32-bit words in which a row of that slot is kept.
  Index slot_words(int slot) const {
    return slot == kWeightSlot && is_bf16 ? divide_up(cols(), 2) : slot_cols(slot);
  }
  OwnRule rule_or(const Optimizer& usual) const { return rule.value_or(OwnRule{usual}); }
  bool is_plain_sum() const { return rule && rule->optimizer.is_plain_sum(); }
  bool by_rows() const { return storage != Storage::kDense; }
  bool exported() const { return storage != Storage::kCarried; }
  bool trained() const { return exported() && !frozen; }
};

struct Growth {
  Index each_token = 0;
  Index fixed = 0;

  void operator+=(Growth more) {
    each_token += more.each_token;
    fixed += more.fixed;
  }
};

// What computing a model takes, for the planner.
struct Workload {
  std::vector<Use> uses;
  GruUses grus;
  Growth activation_floats;  // Of one replica in training, without the logits.
  Growth row_floats;         // What a slice looks up in tables that go by rows.
  Index classes = 0;         // The logits of a token in training.
  Index gru_floats = 0;
  Index evaluation_floats = 0;
  Index host_bytes = 0;          // For one replica's batches.
  Index scan_bytes = 0;          // For reading the data.
  std::optional<Index> longest;  // Of the sequences in training, if that may be less than train.length.

  void need(Use use);
};

// All that the scheduler and the servers know about a model and its data.
struct ModelInfo {
  std::vector<ParameterSpec> parameters;
  Index steps_per_epoch = 0;
  Index valid_slices = 0;
  Index test_slices = 0;
  Workload workload;

  ParameterId find(std::string_view name) const;
  Index trained_weights() const;
  // Marks the parameters that model.frozen names. A pattern that matches none is a UsageError, and so is
  // freezing all.
  void freeze(const std::vector<std::string>& patterns);
  // For model.storage. A model without row-sparse tables is a UsageError.
  void keep_tables_in_bf16();
};

}  // namespace congru
