#pragma once

#include "server/shard.h"

namespace congru {

// Each weight is a function of the seed, its parameter and its place there, so a shard makes only its own.
void initialize_weights(Shard& shard, Index seed);
// The same values, for a parameter's elements from `element` on.
void draw_weights(const ParameterSpec& spec, ParameterId parameter, Index seed, Index element,
                  std::span<float> values);
// The optimizer's state stays.
void redraw_table(Shard& shard, const Redraw& order, Index seed);
void zero_padding_rows(Shard& shard);

// Throws a UsageError unless the file holds exactly the trained parameters, in their shapes and finite.
void check_model_file(const ModelInfo& model_info, const Path& path);
// From a file under PyTorch's names that passed the check.
void import_weights(Shard& shard, const Path& path);

}  // namespace congru
