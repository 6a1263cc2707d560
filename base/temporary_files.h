#pragma once

#include "base/file.h"

namespace congru {

// A file or a folder that is removed when this is destroyed, or when a signal ends the process before that.
class TemporaryPath {
 public:
  enum class Removal : bool { kWithContents, kIfEmpty };

  explicit TemporaryPath(Path path, Removal removal = Removal::kWithContents);
  TemporaryPath(const TemporaryPath&) = delete;
  ~TemporaryPath();

  const Path& path() const { return path_; }
  // It is to stay after all.
  void keep();

 private:
  friend void remove_temporary_files();
  void remove() const noexcept;

  Path path_;
  Removal removal_;
  bool kept_ = false;
};

// The newest first. The process must end after this.
void remove_temporary_files();

}  // namespace congru
