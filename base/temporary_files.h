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
  // Leaves the file or folder in place.
  void keep();

 private:
  friend void remove_temporary_files();
  void remove() const noexcept;

  Path path_;
  Removal removal_;
  bool kept_ = false;
};

// Removes every TemporaryPath, the newest first. The process must end after this.
void remove_temporary_files();

}  // namespace congru
