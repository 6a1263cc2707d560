#pragma once

#include <set>

#include "scheduler/coordinator.h"

namespace congru {

// Finds out whether every server can write to a folder, before a loop trains on what they could not save.
class FolderCheck {
 public:
  explicit FolderCheck(Coordinator& coordinator) : coordinator_(coordinator) {}
  FolderCheck(const FolderCheck&) = delete;
  ~FolderCheck() { remove_file(); }

  // False until the servers have answered, so call it again. If one cannot, it is a UsageError.
  bool passes(const Path& folder);
  void record(TaskId server, const CheckFolder& answer);

 private:
  void remove_file() noexcept;
  void ask(const Path& folder);

  Coordinator& coordinator_;
  std::set<Path> passed_;
  std::optional<Path> file_;
  Index generation_ = 0;
  Index answers_ = 0;
  std::string problem_;
};

}  // namespace congru
