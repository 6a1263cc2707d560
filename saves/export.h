#pragma once

#include "saves/saved_step.h"

namespace congru {

// Keys in an exported model's metadata: the step of its weights and, if later, that at which the run ended.
constexpr const char* kStepMetadata = "step";
constexpr const char* kLastStepMetadata = "last_step";

// kInt8 is for matrices, each row of which gets a scale, in NAME_scale. Vectors stay float32 with it.
enum class ExportType : std::uint8_t { kFp32, kBf16, kInt8 };

// Writes those weights as safetensors, in their true shapes, a few MiB at a time. Buffers of whole numbers or
// of float64 keep their type. A table for any id, NAME.weight, comes with NAME.ids, which ascend.
void export_weights(const SavedStep& step, const std::vector<std::string>& names, ExportType type,
                    Metadata metadata, const Path& path);

}  // namespace congru
