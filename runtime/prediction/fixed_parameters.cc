#include "runtime/prediction/fixed_parameters.h"

#include <stdexcept>

#include "server/starting_weights.h"

namespace congru {

FixedParameters::FixedParameters(Device& device, const ModelInfo& model_info)
    : device_(device), model_info_(model_info), filled_(model_info.parameters.size()) {
  for (const ParameterSpec& spec : model_info.parameters)
    fixed_.add(weights_.emplace_back(device, spec.exported() ? spec.rows() : 0, spec.cols()).view());
}

void FixedParameters::refuse() {
  throw std::logic_error("internal error: fixed parameters are only read, and whole");
}

void FixedParameters::append(ParameterId parameter, std::span<const float> values) {
  device_.upload(std::as_bytes(values), weights_[parameter].data() + filled_[parameter]);
  device_.wait();
  filled_[parameter] += std::ssize(values);
}

void FixedParameters::load_model(const Path& file) {
  check_model_file(model_info_, file);
  const SafetensorsReader reader(file);
  std::vector<float> part;
  for (ParameterId id = 0; id < std::ssize(weights_); ++id) {
    for (const Index size = weights_[id].view().size(); filled_[id] < size; append(id, part)) {
      part.resize(chunk(size, filled_[id], Layout::kDensePieceFloats).count);
      reader.read(model_info_.parameters[id].name, filled_[id], part);
    }
  }
}

void FixedParameters::load_checkpoint(const SavedStep& saved) {
  for (ParameterId id = 0; id < std::ssize(weights_); ++id) {
    const ParameterSpec& spec = model_info_.parameters[id];
    if (!spec.exported()) continue;
    if (saved.parameter(spec.name).form.shape != spec.shape)
      throw UsageError(
          "the checkpoint's {} does not have the shape that job.toml gives it; restore that file", spec.name);
    saved.each_part(spec.name, [&](ConstMatrix part) { append(id, std::span(part.data, part.size())); });
  }
}

}  // namespace congru
