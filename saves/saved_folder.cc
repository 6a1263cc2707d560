#include "saves/saved_folder.h"

#include <nlohmann/json.hpp>

#include "saves/old_formats.h"

namespace congru {
namespace {

bool follows(const Checkpoint& next, const SavedStep* current) {
  return current == nullptr || next.step > current->checkpoint().step ||
         facts_of(next).run != current->facts().run;
}

}  // namespace

Checkpoints checkpoints_in(const Path& folder) {
  const Path full = full_folder_name(folder);
  for (const Path& inner : {saves_folder(full), checkpoints_folder(full)}) {
    if (Checkpoints checkpoints(inner); checkpoints.newest_step()) return checkpoints;
  }
  throw UsageError(
      "{} holds no checkpoint; name a folder that a program has saved to, or that `congru train` wrote",
      full.string());
}

SavedFolder::SavedFolder(const Path& folder, SavedStep::Options options, Checkpoints::Warn warn)
    : checkpoints_(checkpoints_in(folder)),
      options_(std::move(options)),
      warn_(std::move(warn)),
      warnings_(std::make_shared<std::set<std::string>>()) {
  options_.old_schema = [of_run = options_.old_schema](const Checkpoint& checkpoint) {
    if (!checkpoint.is_of_program()) return of_run(checkpoint);
    return schema_from_words(nlohmann::json::parse(checkpoint.job).at("declared"), {});
  };
  if (move_to(newer())) return;
  const auto warnings = warnings_.load();
  const std::string cause =
      warnings->empty() ? folder.string() + " holds no checkpoint" : *warnings->rbegin();
  throw UsageError("{}; restore it from a copy", cause.substr(0, cause.rfind(';')));
}

std::shared_ptr<const SavedStep> SavedFolder::newer() const {
  const std::shared_ptr<const SavedStep> current = current_.load();
  std::shared_ptr<const SavedStep> found;
  const auto warn = [&](const std::string& warning) {
    auto warnings = std::make_shared<std::set<std::string>>(*warnings_.load());
    if (!warnings->insert(warning).second) return;
    warnings_ = std::move(warnings);
    if (warn_) warn_(warning);
  };
  checkpoints_.newest(warn, Check::kManifestOnly, [&](Checkpoint checkpoint) {
    for (const auto& [number, older] :
         facts_of(checkpoint).is_early ? checkpoints_.all() : std::map<Index, Checkpoint>{}) {
      if (!facts_of(older).is_early) checkpoint = older;
    }
    if (follows(checkpoint, current.get()))
      found = std::make_shared<SavedStep>(checkpoints_, checkpoint, options_, current.get());
  });
  return found;
}

bool SavedFolder::move_to(const std::shared_ptr<const SavedStep>& step) {
  for (std::shared_ptr<const SavedStep> current = current_.load();
       step && follows(step->checkpoint(), current.get());) {
    if (current_.compare_exchange_strong(current, step)) return true;
  }
  return false;
}

}  // namespace congru
