#include "scheduler/program/folder_check.h"

#include "base/error.h"
#include "comm/net/secret.h"
#include "scheduler/program/store_record.h"

namespace congru {

bool FolderCheck::passes(const Path& folder) {
  const Membership& membership = coordinator_.membership();
  if (membership.cluster().launcher == Launcher::kLocal || passed_.contains(folder)) return true;
  if (!file_ || file_->path().parent_path() != saves_folder(folder) || generation_ != membership.generation())
    ask(folder);
  if (answers_ < membership.cluster().shards()) return false;
  file_.reset();
  if (!problem_.empty())
    throw UsageError(
        "cannot save to {}: {}; name a folder that every host has at that path, and may write to",
        folder.string(), problem_);
  passed_.insert(folder);
  return true;
}

void FolderCheck::ask(const Path& folder) {
  prepare_for_saves(folder);
  File::create(file_.emplace(saves_folder(folder) / fmt::format(".check-{:x}", random_id())).path()).close();
  generation_ = coordinator_.membership().generation();
  answers_ = 0;
  problem_.clear();
  coordinator_.membership().tell_shards(CheckFolder{file_->path()});
}

void FolderCheck::record(TaskId server, const CheckFolder& answer) {
  if (!file_ || answer.file != file_->path()) return;
  ++answers_;
  if (problem_.empty() && !answer.problem.empty())
    problem_ = fmt::format("{} {}", coordinator_.membership().name_of(server), answer.problem);
}

}  // namespace congru
