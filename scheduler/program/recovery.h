#pragma once

#include <deque>
#include <optional>

#include "scheduler/client.h"

namespace congru {

// Decides which of a program's lost tasks are started again.
//
// Recovery is on from the program's start. It goes off when a rank takes a step outside a loop, since no
// other rank could take that again, and on again with the next loop.
class Recovery {
 public:
  struct Situation {
    bool started = false;  // The ranks have agreed on their parameters.
    bool in_loop = false;
    bool rank_finished = false;  // The lost task is a rank that had closed its Store.
    bool run_is_ending = false;
  };
  enum class Verdict {
    kIgnore,
    kRankHasFinished,
    kReplace,
    kDoNotReplace  // `take_due` then gives it.
  };

  bool is_on() const { return on_; }
  void turn(bool on) { on_ = on; }
  // Until the ranks have agreed once, an exit with an error is a fault that would come again.
  void note_start() { has_started_ = true; }

  Verdict judge(const LostTask& lost_task, const Situation& situation, double now);
  // One that is not replaced, once its last messages have had time to arrive.
  std::optional<LostTask> take_due(double now);
  bool any_undue() const { return !pending_.empty(); }

 private:
  struct Pending {
    LostTask lost_task;
    double due = 0;
  };

  bool on_ = true;
  bool has_started_ = false;
  std::deque<Pending> pending_;
};

// Why the run fails, if the task is not replaced.
std::string failure_of(const LostTask& lost_task);

}  // namespace congru
