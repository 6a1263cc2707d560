#pragma once

#include <thread>

#include "runtime/run_folder.h"

namespace congru {

// Keeps a copy of a run's metrics and TensorBoard's files at a URL. Objects cannot be appended to, so it
// writes them anew, now and then and when it ends.
class Uploads {
 public:
  // The folder goes on from the metrics that are there. A place that cannot be written to is an Error.
  Uploads(RunFolder folder, const Path& url);
  Uploads(const Uploads&) = delete;
  ~Uploads();

 private:
  void upload() noexcept;

  RunFolder folder_;
  RunFolder remote_;
  std::shared_ptr<const FileSystem> files_;
  std::map<Path, Index> sizes_;  // As they were uploaded.
  std::jthread uploader_;
};

}  // namespace congru
