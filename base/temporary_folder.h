#pragma once

#include "base/file.h"

namespace congru {

// Not TMPDIR, which can be longer than the 107 bytes that a socket's path may have.
constexpr const char* kParentOfSockets = "/tmp";

// A new folder that only this user can enter, removed with all that it holds.
class TemporaryFolder {
 public:
  explicit TemporaryFolder(const Path& parent = std::filesystem::temp_directory_path());
  TemporaryFolder(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const Path& path() const { return path_; }

 private:
  Path path_;
};

}  // namespace congru
