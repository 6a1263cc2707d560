#include "runtime/prediction/shared_model.h"

#include <algorithm>

#include "base/error.h"
#include "base/line_reader.h"
#include "base/own_thread.h"
#include "ops/devices.h"

namespace congru {
namespace {

void check_options(const LineOptions& options, const TrainedModel& model) {
  if (options.exclude_seen) model.check_option("exclude-seen");
  const auto check = [&](std::string_view name, const auto& value, auto lowest, auto highest) {
    if (!value) return;
    model.check_option(name);
    if (!(*value >= lowest && *value <= highest))
      throw UsageError("--{} is {}, but it must be from {} to {}", name, *value, lowest, highest);
  };
  check("temperature", options.temperature, 0, 100);
  // A ranking is kept sorted as the classes go by.
  check("top", options.top, 1, model.job().data.form.is(ExampleForm::kRunningText) ? 2'147'483'647 : 10'000);
  check("beam", options.beam, 1, 64);
  check("length", options.length, 1, 1'000'000);
}

void check_lines(std::span<const std::string> lines, const LineOptions& options) {
  for (Index at = 0; at < std::ssize(lines); ++at) {
    if (lines[at].size() <= LineReader::kLongestLine && is_utf8(lines[at])) continue;
    throw UsageError("{}:{}: the line must be UTF-8, of at most {} KiB", options.source,
                     options.first_line + at, LineReader::kLongestLine >> 10U);
  }
}

// The remarks are passed on from the caller's thread, whose locks its callback may rely on.
std::unique_ptr<TrainedModel> load(const Path& run_folder, const Settings& overrides,
                                   const TrainedModel::Remark& on_remark) {
  std::vector<std::string> remarks;
  std::unique_ptr<TrainedModel> model;
  std::exception_ptr error;
  try {
    model = on_own_thread([&] {
      return std::make_unique<TrainedModel>(RunFolder(run_folder), overrides,
                                            [&](const std::string& remark) { remarks.push_back(remark); });
    });
  } catch (...) {
    error = std::current_exception();
  }
  if (on_remark) std::ranges::for_each(remarks, on_remark);
  if (error) std::rethrow_exception(error);
  return model;
}

}  // namespace

SharedModel::SharedModel(const Path& run_folder, const Settings& overrides,
                         const TrainedModel::Remark& on_remark)
    : model_(load(run_folder, overrides, on_remark)), workspaces_(model_->on_gpu() ? 1 : find_cpu().cores) {
  for (Workspace& workspace : workspaces_) free_.insert(free_.begin(), &workspace);
}

SharedModel::~SharedModel() {
  if (!model_->on_gpu()) return;
  on_own_thread([this] {
    workspaces_.clear();
    model_.reset();
  });
}

std::vector<Answer> SharedModel::answer(std::span<const std::string> lines, const LineOptions& options) {
  check_options(options, *model_);
  check_lines(lines, options);
  const auto work = [&] { return answer_in_a_workspace(lines, options); };
  return model_->on_gpu() ? on_own_thread(work) : work();
}

std::vector<Answer> SharedModel::answer_in_a_workspace(std::span<const std::string> lines,
                                                       const LineOptions& options) {
  const auto give_back = [this](Workspace* workspace) {
    const std::lock_guard lock(mutex_);
    free_.push_back(workspace);
    freed_.notify_one();
  };
  const std::unique_ptr<Workspace, decltype(give_back)> workspace(take_workspace(), give_back);
  // A predictor that throws is not used again.
  std::unique_ptr<LinePredictor> predictor =
      workspace->predictor ? std::move(workspace->predictor) : new_predictor(*workspace);
  std::vector<Answer> answers = predictor->answer(lines, options);
  workspace->predictor = std::move(predictor);
  return answers;
}

SharedModel::Workspace* SharedModel::take_workspace() {
  std::unique_lock lock(mutex_);
  freed_.wait(lock, [&] { return !free_.empty(); });
  Workspace* const workspace = free_.back();
  free_.pop_back();
  return workspace;
}

std::unique_ptr<LinePredictor> SharedModel::new_predictor(Workspace& workspace) {
  if (&workspace != workspaces_.data() && !workspace.device) workspace.device = open_cpu(model_->threads());
  Device& device = workspace.device ? *workspace.device : model_->device();
  model_->parameters().promise_to(device);
  return model_->kind().predictor({device, model_->job(), model_->model_info()}, model_->lexicon(),
                                  model_->parameters());
}

}  // namespace congru
