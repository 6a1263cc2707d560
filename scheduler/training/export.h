#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "job/layout.h"

namespace congru {

// Keys in an exported model's metadata: the step of its weights and, if later, that at which the run ended.
constexpr const char* kStepMetadata = "step";
constexpr const char* kLastStepMetadata = "last_step";

struct ExportedSteps {
  Index weights = 0;
  Index last = weights;
};

using WeightSink = std::function<void(ParameterId, std::span<const float>)>;

// Hands on a checkpoint's trained weights in order, a few MiB at a time.
void stream_weights(const ModelInfo& model_info, const std::vector<std::string>& checkpoint_files,
                    const WeightSink& sink);

// Writes them under PyTorch's names and shapes.
void export_model(const ModelInfo& model_info, const std::vector<std::string>& checkpoint_files,
                  ExportedSteps steps, const Path& path);

}  // namespace congru
