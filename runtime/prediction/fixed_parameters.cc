#include "runtime/prediction/fixed_parameters.h"

#include <stdexcept>

#include "scheduler/training/export.h"
#include "server/starting_weights.h"

namespace congru {

FixedParameters::FixedParameters(Device& device, const ModelInfo& model_info)
    : device_(device), model_info_(model_info), filled_(model_info.parameters.size()) {
  for (const ParameterSpec& spec : model_info.parameters)
    weights_.emplace_back(device, spec.exported() ? spec.rows() : 0, spec.cols());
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

void FixedParameters::load_checkpoint(const ModelInfo& model_info, const std::vector<std::string>& files) {
  stream_weights(model_info, files,
                 [this](ParameterId parameter, std::span<const float> values) { append(parameter, values); });
}

}  // namespace congru
