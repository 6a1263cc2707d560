#include "base/scan_progress.h"

#include "base/console.h"
#include "base/stopwatch.h"

namespace congru {

ScanProgress::ScanProgress() : thread_([this] { show(); }) {}

ScanProgress::~ScanProgress() {
  {
    const std::lock_guard lock(mutex_);
    has_ended_ = true;
  }
  ended_.notify_one();
  thread_.join();
}

void ScanProgress::reading(const std::string& file, double share) {
  const std::lock_guard lock(mutex_);
  file_ = file;
  share_ = share;
}

void ScanProgress::show() {
  using std::chrono::milliseconds;
  Console console;
  const Stopwatch watch;
  const milliseconds interval(console.width() ? 200 : 10'000);
  std::unique_lock lock(mutex_);
  for (milliseconds wait(2000); !ended_.wait_for(lock, wait, [this] { return has_ended_; });
       wait = interval) {
    const std::string line =
        fmt::format("reading the data, {:.0f} s: {}", watch.seconds(),
                    share_ < 1 ? fmt::format("{:.0f}% of {}", 100 * share_, Path(file_).filename().string())
                               : "sorting and counting");
    console.width() ? console.show_status(line) : console.say(line);
  }
}

}  // namespace congru
