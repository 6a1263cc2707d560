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
  bool failed() const { return failure_.has_value(); }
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
  bool signal_passed_on_ = false;
  bool ends_loop_ = false;
  std::optional<double> deadline_;
  std::optional<double> end_loop_at_;
};

}  // namespace congru
