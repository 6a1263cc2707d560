#pragma once

#include "saves/export.h"

namespace congru {

// A checkpoint of a built-in model, for one pass over its weights.
SavedStep weights_of(const ModelInfo& model_info, const Checkpoints& folder, const Checkpoint& checkpoint);

// Writes the run's model. It ended at `last_step`.
void export_model(const ModelInfo& model_info, const Checkpoints& folder, const Checkpoint& checkpoint,
                  Index last_step, const Path& path);

}  // namespace congru
