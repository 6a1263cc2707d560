#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "server/row_file.h"

namespace congru {

// A thread that waits for the disk in the server's place. It only fills the system's cache, so it can change
// no row.
class ReadAhead {
 public:
  struct Pages {
    const RowFile* file = nullptr;  // It must outlive this.
    std::vector<Index> places;
  };

  // It returns a ticket, from 1 on. They are done in order.
  Index add(std::vector<Pages> pages);
  bool is_done(Index ticket) const { return done_ >= ticket; }
  void wait_a_moment_for(Index ticket);

 private:
  void run(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<std::vector<Pages>> queue_;
  Index added_ = 0;
  std::atomic<Index> done_ = 0;
  std::jthread thread_;
};

}  // namespace congru
