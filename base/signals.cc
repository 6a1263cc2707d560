#include "base/signals.h"

#include <pthread.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "base/stopwatch.h"
#include "base/temporary_files.h"

namespace congru {
namespace {

sigset_t stop_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  struct sigaction hangup {};
  ::sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) sigaddset(&signals, SIGHUP);
  return signals;
}

}  // namespace

void block_stop_signals() {
  sigset_t signals = stop_signals();
  sigaddset(&signals, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

Signals::Signals(bool runs_job) : runs_job_(runs_job) {
  const sigset_t signals = stop_signals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  if (runs_job) block_stop_signals();
  thread_ = std::thread([this] { listen(); });
}

Signals::~Signals() {
  closing_ = true;
  pthread_kill(thread_.native_handle(), SIGINT);
  thread_.join();
}

void Signals::listen() {
  const sigset_t signals = stop_signals();
  Stopwatch since_first;
  int signal = 0;
  while (sigwait(&signals, &signal) == 0 && !closing_) {
    if (deferring_ && received_ == 0) {
      received_ = signal;
      since_first = {};
    } else if (!deferring_ || (signal != SIGHUP && since_first.seconds() > kSameOrderSeconds)) {
      end_process(signal);
    }
  }
}

void Signals::end_process(int signal) const {
  if (deferring_)
    std::fputs(
        "\nstopping at once; any checkpoint that is still being written is lost, but earlier ones are "
        "intact\n",
        stderr);
  remove_temporary_files();
  if (!runs_job_) {
    const sigset_t signals = stop_signals();
    pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
    std::raise(signal);
  }
  std::_Exit(status_after(signal));
}

}  // namespace congru
