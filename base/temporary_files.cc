#include "base/temporary_files.h"

#include <mutex>
#include <vector>

namespace congru {
namespace {

struct Registry {
  std::mutex mutex;
  std::vector<const TemporaryPath*> paths;  // The newest first.
};

// One for the process, since a signal is for the whole process.
Registry& registry() {
  static Registry instance;
  return instance;
}

}  // namespace

TemporaryPath::TemporaryPath(Path path, Removal removal) : path_(std::move(path)), removal_(removal) {
  const std::lock_guard lock(registry().mutex);
  registry().paths.insert(registry().paths.begin(), this);
}

TemporaryPath::~TemporaryPath() {
  if (!kept_) remove();
  keep();
}

void TemporaryPath::keep() {
  const std::lock_guard lock(registry().mutex);
  std::erase(registry().paths, this);
  kept_ = true;
}

void TemporaryPath::remove() const noexcept {
  std::error_code error;
  if (removal_ == Removal::kIfEmpty) return void(std::filesystem::remove(path_, error));
  // Another thread may still be adding files.
  for (int attempt = 0; attempt == 0 || (error && attempt < 4); ++attempt)
    std::filesystem::remove_all(path_, error);
}

void remove_temporary_files() {
  // It stays locked, so that no thread goes on to make more.
  registry().mutex.lock();
  for (const TemporaryPath* path : registry().paths) path->remove();
}

}  // namespace congru
