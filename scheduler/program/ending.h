#pragma once

#include <optional>
#include <string>

#include "scheduler/coordinator.h"

namespace congru {

// Ends the run of a user's program once its ranks have exited. After a failure or a signal, they have only a
// limited time for that.
class Ending {
 public:
  explicit Ending(Coordinator& coordinator) : coordinator_(coordinator) {}

  // Only the first reason counts. The ranks are told.
  void fail(const std::string& reason);
  // The same, but nobody is told before `confirm_failure`, and `cancel_failure` undoes it.
  void fail_unless_cancelled(const std::string& reason);
  void confirm_failure();
  void cancel_failure();
  bool failed() const { return failure_.has_value(); }
  bool may_cancel() const { return failure_ && !confirmed_; }
  // For a rank that has only now made its Store.
  void tell_of_failure(Index rank);

  // Sends it to the ranks. It returns false if that was done already.
  bool pass_on_signal();
  // The signal has stopped a loop, which must not look finished. Ranks that survive it get an exception
  // there.
  void end_loop();
  bool ends_loop() const { return ends_loop_; }
  // A failure is an Error from here, unless a signal came too.
  void stop_if_over();

 private:
  void tell_ranks(const std::string& reason);

  Coordinator& coordinator_;
  std::optional<std::string> failure_;
  bool confirmed_ = false;
  bool signal_passed_on_ = false;
  bool ends_loop_ = false;
  std::optional<double> deadline_;
  std::optional<double> end_loop_at_;
};

}  // namespace congru
