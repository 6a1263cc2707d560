#include "base/signals.h"

#include <pthread.h>

#include <csignal>
#include <cstdlib>

#include "base/stopwatch.h"

namespace congru {
namespace {

// One order often arrives twice, at the process and at its group. Only a later one is a user insisting.
constexpr double kSameOrderSeconds = 2;

sigset_t stop_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  return signals;
}

}  // namespace

void block_stop_signals() {
  sigset_t signals = stop_signals();
  sigaddset(&signals, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

Signals::Signals() {
  block_stop_signals();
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
    } else if (!deferring_ || since_first.seconds() > kSameOrderSeconds) {
      std::_Exit(status_after(signal));
    }
  }
}

}  // namespace congru
