#include "scheduler/training/export.h"

namespace congru {

SavedStep weights_of(const ModelInfo& model_info, const Checkpoints& folder, const Checkpoint& checkpoint) {
  const auto schema = [&](const Checkpoint& /*old*/) { return schema_of(model_info, {}); };
  return {folder, checkpoint, {schema, true}};
}

void export_model(const ModelInfo& model_info, const Checkpoints& folder, const Checkpoint& checkpoint,
                  Index last_step, const Path& path) {
  std::vector<std::string> names;
  for (const ParameterSpec& spec : model_info.parameters) {
    if (spec.exported()) names.push_back(spec.name);
  }
  Metadata metadata{{kStepMetadata, std::to_string(checkpoint.step)}};
  if (last_step != checkpoint.step) metadata[kLastStepMetadata] = std::to_string(last_step);
  export_weights(weights_of(model_info, folder, checkpoint), names, ExportType::kFp32, metadata, path);
}

}  // namespace congru
