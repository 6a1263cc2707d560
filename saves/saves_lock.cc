#include "saves/saves_lock.h"

#include "saves/lease.h"

namespace congru {
namespace {

class FileLock final : public SavesLock {
 public:
  explicit FileLock(File file) : held_(std::move(file)) {}

 private:
  HeldFile held_;
};

}  // namespace

std::shared_ptr<SavesLock> lock_for_saves(const Path& folder) {
  if (is_url(folder)) return Lease::take(file_system_of(folder), folder);
  File file = File::update(folder / ".lock");
  if (file.lock() == File::Lock::kHeldElsewhere) return nullptr;
  return std::make_shared<FileLock>(std::move(file));
}

}  // namespace congru
