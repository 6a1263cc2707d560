#include "library/caught_signals.h"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>

#include "base/signals.h"

namespace congru {
namespace {

struct Noted {
  std::atomic<pid_t> owner = 0;
  std::atomic<int> number = 0;
  std::atomic<double> at = 0;  // In seconds.
};

// A handler has no argument but the number, so it can only write to static memory.
Noted& noted() {
  constinit static Noted instance;
  return instance;
}

void note_signal(int number) {
  const double now =
      std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
  // A forked child has the handler too, but nothing to save.
  const bool is_owner = ::getpid() == noted().owner;
  if (int none = 0; is_owner && noted().number.compare_exchange_strong(none, number)) {
    noted().at = now;
  } else if (!is_owner || (number != SIGHUP && noted().at > 0 && now - noted().at > kSameOrderSeconds)) {
    std::signal(number, SIG_DFL);
    std::raise(number);
  }
}

auto handler_of(int number) {
  struct sigaction action {};
  ::sigaction(number, nullptr, &action);
  return action.sa_handler;
}

}  // namespace

CaughtSignals::CaughtSignals() {
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    if (handler_of(number) != SIG_DFL) continue;
    if (caught_.empty()) {
      noted().owner = ::getpid();
      noted().number = 0;
      noted().at = 0;
    }
    struct sigaction action {};
    action.sa_handler = note_signal;
    action.sa_flags = SA_RESTART;
    ::sigaction(number, &action, nullptr);
    caught_.push_back(number);
  }
}

CaughtSignals::~CaughtSignals() {
  for (const int number : caught_) {
    if (handler_of(number) == note_signal) std::signal(number, SIG_DFL);
  }
}

int CaughtSignals::received() const { return caught_.empty() ? 0 : noted().number.load(); }

}  // namespace congru
