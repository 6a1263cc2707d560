#include "scheduler/program/folder_check.h"

#include "base/error.h"
#include "comm/net/secret.h"
#include "scheduler/program/store_record.h"

namespace congru {

bool FolderCheck::passes(const Path& folder) {
  const Membership& membership = coordinator_.membership();
  if (membership.cluster().launcher == Launcher::kLocal || passed_.contains(folder)) return true;
  if (!file_ || file_->parent_path() != saves_folder(folder) || generation_ != membership.generation())
    ask(folder);
  if (answers_ < membership.cluster().shards()) return false;
  remove_file();
  if (!problem_.empty())
    throw UsageError("cannot save to {}: {}; {}", folder.string(), problem_,
                     is_url(folder) ? "give every host the store's endpoint and credentials"
                                    : "name a folder that every host has at that path, and may write to");
  passed_.insert(folder);
  return true;
}

void FolderCheck::remove_file() noexcept try {
  if (const std::optional<Path> file = std::exchange(file_, std::nullopt))
    file_system_of(*file)->remove_file(*file);
} catch (const std::exception&) {
  // It is empty, and harms nothing.
}

void FolderCheck::ask(const Path& folder) {
  prepare_for_saves(folder);
  remove_file();
  file_ = saves_folder(folder) / fmt::format(".check-{:x}", random_id());
  file_system_of(folder)->create(*file_)->finish();
  generation_ = coordinator_.membership().generation();
  answers_ = 0;
  problem_.clear();
  coordinator_.membership().tell_shards(CheckFolder{*file_});
}

void FolderCheck::record(TaskId server, const CheckFolder& answer) {
  if (!file_ || answer.file != *file_) return;
  ++answers_;
  if (problem_.empty() && !answer.problem.empty())
    problem_ = fmt::format("{} {}", coordinator_.membership().name_of(server), answer.problem);
}

}  // namespace congru
