#pragma once

#include "base/temporary_files.h"

namespace congru {

// Not TMPDIR, which can be longer than the 107 bytes that a socket's path may have.
constexpr const char* kParentOfSockets = "/tmp";

// A new folder that only this user can enter, removed with all that it holds.
class TemporaryFolder {
 public:
  explicit TemporaryFolder(const Path& parent = std::filesystem::temp_directory_path());

  const Path& path() const { return folder_.path(); }

 private:
  TemporaryPath folder_;
};

}  // namespace congru
