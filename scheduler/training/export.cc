#include "scheduler/training/export.h"

#include "saves/saved_pieces.h"

namespace congru {

void stream_weights(const ModelInfo& model_info, const std::vector<std::string>& checkpoint_files,
                    const WeightSink& sink) {
  constexpr Index kFloatsHeld = 1 << 20;
  const Layout layout(model_info);
  const SavedPieces saved(layout, checkpoint_files);
  std::vector<float> values;
  for (ParameterId id = 0; id < layout.parameter_count(); ++id) {
    const ParameterSpec& spec = layout.parameter(id);
    for (Index first = 0; first < spec.size() && spec.exported(); first += kFloatsHeld) {
      values.resize(chunk(spec.size(), first, kFloatsHeld).count);
      saved.read(id, kWeightSlot, first, values);
      sink(id, values);
    }
  }
}

void export_model(const ModelInfo& model_info, const std::vector<std::string>& checkpoint_files,
                  ExportedSteps steps, const Path& path) {
  std::vector<NamedShape> tensors;
  for (const ParameterSpec& spec : model_info.parameters) {
    if (spec.exported()) tensors.push_back({spec.name, spec.shape});
  }
  Metadata metadata{{kStepMetadata, std::to_string(steps.weights)}};
  if (steps.last != steps.weights) metadata[kLastStepMetadata] = std::to_string(steps.last);
  SafetensorsWriter writer(path, tensors, metadata);
  stream_weights(model_info, checkpoint_files,
                 [&](ParameterId /*id*/, std::span<const float> values) { writer.write(values); });
  writer.finish();
}

}  // namespace congru
