#pragma once

#include <atomic>
#include <thread>

namespace congru {

// Blocks SIGINT, SIGTERM, SIGHUP and SIGPIPE in this thread, and so in the threads and tasks that it starts
// later.
void block_stop_signals();

// A signal often arrives twice, once for the process and once for its group. Only one that comes this much
// later counts as a second signal.
constexpr double kSameOrderSeconds = 2;

// The exit status after that signal, or after none.
constexpr int status_after(int signal) { return signal == 0 ? 0 : 128 + signal; }

// Takes SIGINT, SIGTERM and SIGHUP for the whole process, so it must come before any other thread. Under
// nohup it leaves SIGHUP ignored. Until `defer`, a signal removes the temporary files and ends the process at
// once. After it, the first is only noted, and a later SIGINT or SIGTERM ends the process.
class Signals {
 public:
  // A command that runs a job outlives a closed pipe, and exits with `status_after`. Any other dies of the
  // signal.
  explicit Signals(bool runs_job = true);
  Signals(const Signals&) = delete;
  ~Signals();

  void defer() { deferring_ = true; }
  // The signal's number, or 0.
  int received() const { return received_; }

 private:
  void listen();
  [[noreturn]] void end_process(int signal) const;

  bool runs_job_;
  std::atomic<bool> deferring_ = false;
  std::atomic<bool> closing_ = false;
  std::atomic<int> received_ = 0;
  std::thread thread_;
};

}  // namespace congru
