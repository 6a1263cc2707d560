#pragma once

#include <vector>

namespace congru {

// While it lives, SIGINT, SIGTERM and SIGHUP are noted, and only a later SIGINT or SIGTERM ends the process.
// One that the program handles or ignores itself is left to it. It uses handlers, because the threads of a
// user's program are not ours to block signals in, as Signals must.
class CaughtSignals {
 public:
  CaughtSignals();
  CaughtSignals(const CaughtSignals&) = delete;
  ~CaughtSignals();

  // The signal's number, or 0.
  int received() const;

 private:
  std::vector<int> caught_;
};

}  // namespace congru
