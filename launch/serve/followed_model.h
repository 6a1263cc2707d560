#pragma once

#include <atomic>
#include <thread>

#include "runtime/prediction/shared_model.h"

namespace congru {

// A run's model, which is loaded again in the background whenever the run has a newer one. If that fails, the
// one before goes on answering.
class FollowedModel {
 public:
  // The first must load, and take those options. `say` is called from any one thread at a time.
  FollowedModel(Path run, Settings overrides, LineOptions options, TrainedModel::Remark say);

  std::shared_ptr<SharedModel> current() const { return current_.load(); }
  Index changes() const { return changes_; }
  Index failures() const { return failures_; }

 private:
  // It differs whenever the model may.
  std::string stamp() const;
  std::shared_ptr<SharedModel> load(const TrainedModel::Remark& say) const;
  void follow(const std::stop_token& stop);

  RunFolder folder_;
  Settings overrides_;
  LineOptions options_;
  TrainedModel::Remark say_;
  std::string stamp_;
  std::atomic<std::shared_ptr<SharedModel>> current_;
  std::atomic<Index> changes_ = 0;
  std::atomic<Index> failures_ = 0;
  std::jthread follower_;
};

}  // namespace congru
