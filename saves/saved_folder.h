#pragma once

#include <atomic>

#include "saves/saved_step.h"

namespace congru {

// Those of a program's folder or of a run folder, which may be a URL. One that has none is a UsageError.
Checkpoints checkpoints_in(const Path& folder);

// The newest checkpoint of a folder, which a run may be writing to. Any thread may use it.
class SavedFolder {
 public:
  // `options.old_schema` is only asked about built-in runs. `warn` is told of damage, once.
  SavedFolder(const Path& folder, SavedStep::Options options, Checkpoints::Warn warn);

  const Checkpoints& checkpoints() const { return checkpoints_; }
  std::shared_ptr<const SavedStep> current() const { return current_.load(); }
  // The newest sound one, if that is later than the current one, or of another run. Otherwise null.
  std::shared_ptr<const SavedStep> newer() const;
  // It returns false if another thread has moved as far meanwhile.
  bool move_to(const std::shared_ptr<const SavedStep>& step);

 private:
  Checkpoints checkpoints_;
  SavedStep::Options options_;
  Checkpoints::Warn warn_;
  // No lock guards these, since a forked child would inherit it.
  std::atomic<std::shared_ptr<const SavedStep>> current_;
  mutable std::atomic<std::shared_ptr<const std::set<std::string>>> warnings_;
};

}  // namespace congru
