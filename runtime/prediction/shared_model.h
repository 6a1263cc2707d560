#pragma once

#include <condition_variable>
#include <mutex>

#include "runtime/prediction/trained_model.h"

namespace congru {

// A trained model that any number of threads may ask at once. All calls read the same weights. What they
// write is in a workspace, which serves one call at a time and belongs to no thread.
class SharedModel {
 public:
  // As TrainedModel's.
  SharedModel(const Path& run_folder, const Settings& overrides, const TrainedModel::Remark& on_remark);
  SharedModel(const SharedModel&) = delete;
  ~SharedModel();

  const Job& job() const { return model_->job(); }
  const Lexicon& lexicon() const { return model_->lexicon(); }
  Index step() const { return model_->step(); }
  // As many as the cores, or the GPU, have room for.
  Index calls_at_once() const { return std::max<Index>(1, std::ssize(workspaces_) / model_->threads()); }
  // A wrong option or line is a UsageError.
  std::vector<Answer> answer(std::span<const std::string> lines, const LineOptions& options);

 private:
  struct Workspace {
    std::unique_ptr<Device> device;  // The first workspace uses the model's.
    std::unique_ptr<LinePredictor> predictor;
  };

  std::vector<Answer> answer_in_a_workspace(std::span<const std::string> lines, const LineOptions& options);
  Workspace* take_workspace();
  std::unique_ptr<LinePredictor> new_predictor(Workspace& workspace);

  std::unique_ptr<TrainedModel> model_;
  std::vector<Workspace> workspaces_;
  std::mutex mutex_;
  std::condition_variable freed_;
  std::vector<Workspace*> free_;
};

}  // namespace congru
