#include "library/congru/predictor.h"

#include <fmt/format.h>

#include "job/keys.h"
#include "runtime/prediction/shared_model.h"

namespace congru {
namespace {

Settings settings_of(const PredictorSetup& setup) {
  Settings settings;
  const auto add = [&](const std::string& assignment) {
    settings.add_override(assignment, "the predictor's set-up");
  };
  add("cluster.device=" + toml_string(setup.device));
  if (setup.gpu) add(fmt::format("cluster.gpus=[{}]", *setup.gpu));
  if (setup.threads != 0) add(fmt::format("cluster.threads={}", setup.threads));
  return settings;
}

Prediction public_form_of(Answer answer) {
  Prediction prediction{.text = std::move(answer.text),
                        .tokens = answer.tokens,
                        .unknown_tokens = answer.unknown_tokens,
                        .log_probability = answer.log_probability,
                        .cut = answer.cut,
                        .popular = answer.popular};
  if (answer.place) prediction.span = {answer.place->first, answer.place->end(), answer.score};
  for (auto& [name, probability] : answer.ranked) prediction.top.push_back({std::move(name), probability});
  return prediction;
}

}  // namespace

class Predictor::State : public SharedModel {
 public:
  using SharedModel::SharedModel;
};

Predictor::Predictor(const std::filesystem::path& run_folder, const PredictorSetup& setup)
    : state_(std::make_unique<State>(run_folder, settings_of(setup), setup.on_remark)) {}
Predictor::Predictor(Predictor&& other) noexcept = default;
Predictor& Predictor::operator=(Predictor&& other) noexcept = default;
Predictor::~Predictor() = default;

std::string_view Predictor::kind() const { return state_->job().model.kind; }

Prediction Predictor::predict(std::string_view line, const PredictOptions& options) const {
  const std::string text(line);
  return std::move(predict(std::span(&text, 1), options).front());
}

std::vector<Prediction> Predictor::predict(std::span<const std::string> lines,
                                           const PredictOptions& options) const {
  std::vector<Prediction> predictions;
  for (Answer& answer :
       state_->answer(lines, {options.temperature, options.top, options.beam, options.length, options.seed,
                              options.first_line, options.source, options.exclude_seen}))
    predictions.push_back(public_form_of(std::move(answer)));
  return predictions;
}

}  // namespace congru
