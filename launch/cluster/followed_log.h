#pragma once

#include <string>

#include "base/file.h"

namespace congru {

// Reads what another process appends to a file from now on.
class FollowedLog {
 public:
  explicit FollowedLog(const Path& path) : read_to_(File::append(path).size()), file_(File::open(path)) {}

  // Whole lines, some at a time. Once its writer has ended, also a last one without an end. Empty if there
  // are none.
  std::string take(bool writer_ended);

 private:
  Index read_to_;
  File file_;
};

}  // namespace congru
