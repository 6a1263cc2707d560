#include "scheduler/program/ending.h"

#include "base/error.h"

namespace congru {
namespace {

// For the ranks to print what they were told, and to exit.
constexpr double kExitSeconds = 3;
// For the signal to reach the ranks through their agents.
constexpr double kSignalSeconds = 0.5;

}  // namespace

void Ending::fail(const std::string& reason) {
  if (failure_) return;
  failure_ = reason;
  deadline_ = coordinator_.now() + kExitSeconds;
  coordinator_.halt();
  tell_ranks(reason);
}

void Ending::tell_ranks(const std::string& reason) {
  for (Index rank = 0; rank < coordinator_.membership().cluster().workers; ++rank)
    coordinator_.outbox().send(worker_id(rank), Failed{reason});
}

void Ending::tell_of_failure(Index rank) {
  if (failure_) coordinator_.outbox().send(worker_id(rank), Failed{*failure_});
}

bool Ending::pass_on_signal() {
  if (std::exchange(signal_passed_on_, true)) return false;
  deadline_ = deadline_.value_or(coordinator_.now() + coordinator_.membership().cluster().timeout_seconds);
  coordinator_.membership().signal_ranks(coordinator_.signal());
  return true;
}

void Ending::end_loop() {
  ends_loop_ = true;
  coordinator_.halt();
  end_loop_at_ = coordinator_.now() + kSignalSeconds;
}

void Ending::stop_if_over() {
  const double now = coordinator_.now();
  if (end_loop_at_ && now > *end_loop_at_) {
    end_loop_at_.reset();
    tell_ranks(fmt::format("signal {} has stopped the run", coordinator_.signal()));
  }
  if (coordinator_.membership().any_rank_runs() && (!deadline_ || now < *deadline_)) return;
  coordinator_.stop();
  if (failure_ && coordinator_.signal() == 0) throw Error("{}", *failure_);
  if (failure_) coordinator_.observer().noted("error: " + *failure_);
}

}  // namespace congru
