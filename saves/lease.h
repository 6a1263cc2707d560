#pragma once

#include <map>
#include <thread>

#include "saves/file_system.h"
#include "saves/saves_lock.h"

namespace congru {

// A lock for object storage, which has none. A run writes a file of its own, and then lists the folder, so of
// two that come together at least one sees the other. It rewrites the file while it lives. One that stays
// the same for `seconds` was left by a crash, and is removed. No clocks are compared.
class Lease final : public SavesLock {
 public:
  // Null if another run has the folder.
  static std::shared_ptr<Lease> take(std::shared_ptr<const FileSystem> files, const Path& folder,
                                     double seconds = 6);

  Lease(std::shared_ptr<const FileSystem> files, const Path& folder, double seconds);
  Lease(const Lease&) = delete;
  ~Lease() override;

  void check() const override;

 private:
  bool acquire();
  // What the others' files hold, by their paths.
  std::map<Path, std::string> others() const;
  void renew(const std::stop_token& stop);

  std::shared_ptr<const FileSystem> files_;
  Path folder_;
  Path own_;
  std::chrono::duration<double> term_;
  int owner_;
  std::unique_ptr<std::jthread> renewer_;
};

}  // namespace congru
