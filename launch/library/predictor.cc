#include <fmt/format.h>
#include <algorithm>
#include <condition_variable>
#include <mutex>

#include "launch/job/keys.h"
#include "launch/library/congru/predictor.h"
#include "launch/library/own_thread.h"
#include "launch/library/trained_model.h"
#include "ops/devices.h"
#include "ops/error.h"
#include "worker/data/line_reader.h"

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

void check_options(const PredictOptions& options, const TrainedModel& model) {
  const std::vector<std::string_view> known = model.kind().options();
  const ModelKind kind = model.job().model.kind;
  const auto check = [&](std::string_view name, const auto& value, auto lowest, auto highest) {
    if (!value) return;
    if (std::ranges::count(known, name) == 0) {
      throw UsageError("--{} means nothing to a {} model, which takes --{}; leave it out", name,
                       name_of(kind), fmt::join(known, ", --"));
    }
    if (!(*value >= lowest && *value <= highest))
      throw UsageError("--{} is {}, but it must be from {} to {}", name, *value, lowest, highest);
  };
  check("temperature", options.temperature, 0, 100);
  // A ranking is kept sorted as the classes go by.
  check("top", options.top, 1, kind == ModelKind::kLanguage ? 2'147'483'647 : 10'000);
  check("beam", options.beam, 1, 64);
  check("length", options.length, 1, 1'000'000);
}

void check_lines(std::span<const std::string> lines, const PredictOptions& options) {
  for (Index at = 0; at < std::ssize(lines); ++at) {
    if (lines[at].size() <= LineReader::kLongestLine && is_utf8(lines[at])) continue;
    throw UsageError("{}:{}: the line must be UTF-8, of at most {} KiB", options.source,
                     options.first_line + at, LineReader::kLongestLine >> 10U);
  }
}

// The remarks are passed on from the caller's thread, whose locks its callback may rely on.
std::unique_ptr<TrainedModel> load(const Path& run_folder, const PredictorSetup& setup) {
  std::vector<std::string> remarks;
  std::unique_ptr<TrainedModel> model;
  std::exception_ptr error;
  try {
    model = on_own_thread([&] {
      return std::make_unique<TrainedModel>(RunFolder(run_folder), settings_of(setup),
                                            [&](const std::string& remark) { remarks.push_back(remark); });
    });
  } catch (...) {
    error = std::current_exception();
  }
  if (setup.on_remark) std::ranges::for_each(remarks, setup.on_remark);
  if (error) std::rethrow_exception(error);
  return model;
}

Prediction prediction_of(Answer answer) {
  Prediction prediction{
      .text = std::move(answer.text), .tokens = answer.tokens, .unknown_tokens = answer.unknown_tokens};
  for (auto& [name, probability] : answer.ranked) prediction.top.push_back({std::move(name), probability});
  return prediction;
}

}  // namespace

// All calls read the same weights. What they write is in a desk, which serves one call at a time and belongs
// to no thread.
class Predictor::State {
 public:
  State(const Path& run_folder, const PredictorSetup& setup)
      : model_(load(run_folder, setup)), desks_(model_->on_gpu() ? 1 : find_cpu().cores) {
    for (Desk& desk : desks_) free_.insert(free_.begin(), &desk);
  }
  State(const State&) = delete;
  ~State() {
    if (!model_->on_gpu()) return;
    on_own_thread([this] {
      desks_.clear();
      model_.reset();
    });
  }

  const TrainedModel& model() const { return *model_; }

  std::vector<Answer> answer(std::span<const std::string> lines, const Asking& asking) {
    const auto work = [&] { return answer_at_a_desk(lines, asking); };
    return model_->on_gpu() ? on_own_thread(work) : work();
  }

 private:
  struct Desk {
    std::unique_ptr<Device> device;  // The first desk uses the model's.
    std::unique_ptr<Answerer> answerer;
  };

  std::vector<Answer> answer_at_a_desk(std::span<const std::string> lines, const Asking& asking) {
    const auto give_back = [this](Desk* desk) {
      const std::lock_guard lock(mutex_);
      free_.push_back(desk);
      freed_.notify_one();
    };
    const std::unique_ptr<Desk, decltype(give_back)> desk(take(), give_back);
    // An answerer that throws is not used again.
    std::unique_ptr<Answerer> answerer = desk->answerer ? std::move(desk->answerer) : furnish(*desk);
    std::vector<Answer> answers = answerer->answer(lines, asking);
    desk->answerer = std::move(answerer);
    return answers;
  }

  Desk* take() {
    std::unique_lock lock(mutex_);
    freed_.wait(lock, [&] { return !free_.empty(); });
    Desk* const desk = free_.back();
    free_.pop_back();
    return desk;
  }

  std::unique_ptr<Answerer> furnish(Desk& desk) {
    if (&desk != desks_.data() && !desk.device) desk.device = open_cpu(model_->threads());
    return model_->kind().answerer(
        {desk.device ? *desk.device : model_->device(), model_->job(), model_->blueprint()},
        model_->lexicon(), model_->parameters());
  }

  std::unique_ptr<TrainedModel> model_;
  std::vector<Desk> desks_;
  std::mutex mutex_;
  std::condition_variable freed_;
  std::vector<Desk*> free_;
};

Predictor::Predictor(const std::filesystem::path& run_folder, const PredictorSetup& setup)
    : state_(std::make_unique<State>(run_folder, setup)) {}
Predictor::Predictor(Predictor&& other) noexcept = default;
Predictor& Predictor::operator=(Predictor&& other) noexcept = default;
Predictor::~Predictor() = default;

std::string_view Predictor::kind() const { return name_of(state_->model().job().model.kind); }

Prediction Predictor::predict(std::string_view line, const PredictOptions& options) const {
  const std::string text(line);
  return std::move(predict(std::span(&text, 1), options).front());
}

std::vector<Prediction> Predictor::predict(std::span<const std::string> lines,
                                           const PredictOptions& options) const {
  check_options(options, state_->model());
  check_lines(lines, options);
  std::vector<Prediction> predictions;
  for (Answer& answer : state_->answer(lines, {options.temperature, options.top, options.beam, options.length,
                                               options.seed, options.first_line, options.source}))
    predictions.push_back(prediction_of(std::move(answer)));
  return predictions;
}

}  // namespace congru
