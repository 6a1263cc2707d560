#pragma once

#include <atomic>
#include <thread>

namespace congru {

// Blocks SIGINT, SIGTERM and SIGPIPE in this thread, and so in the threads and tasks that it starts later.
void block_stop_signals();

// The exit status after that signal, or after none.
constexpr int status_after(int signal) { return signal == 0 ? 0 : 128 + signal; }

// Takes SIGINT and SIGTERM for the whole process, so it must come before any other thread. Until `defer`
// they end the process at once. After it, the first is only noted, and a later one ends the process.
class Signals {
 public:
  Signals();
  Signals(const Signals&) = delete;
  ~Signals();

  void defer() { deferring_ = true; }
  // The signal's number, or 0.
  int received() const { return received_; }

 private:
  void listen();

  std::atomic<bool> deferring_ = false;
  std::atomic<bool> closing_ = false;
  std::atomic<int> received_ = 0;
  std::thread thread_;
};

}  // namespace congru
