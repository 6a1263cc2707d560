#pragma once

#include <memory>

#include "base/file.h"

namespace congru {

// Keeps other runs from writing to a folder, for as long as it lives.
class SavesLock {
 public:
  virtual ~SavesLock() = default;

  // An Error if another run has taken the folder over. Any thread may call it.
  virtual void check() const {}
};

// Null if another run has the folder.
std::shared_ptr<SavesLock> lock_for_saves(const Path& folder);

}  // namespace congru
