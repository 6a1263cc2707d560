#pragma once

#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

#include "base/file.h"

namespace congru {

// Shows on standard error that the data is being read, once that has taken two seconds, and until it is
// destroyed. Without a terminal, it writes a line now and then.
class ScanProgress {
 public:
  ScanProgress();
  ScanProgress(const ScanProgress&) = delete;
  ~ScanProgress();

  // `share` is from 0 to 1.
  void reading(const std::string& file, double share);

 private:
  void show();

  std::mutex mutex_;
  std::condition_variable ended_;
  bool has_ended_ = false;
  std::string file_;
  double share_ = 1;
  std::thread thread_;
};

}  // namespace congru
