#pragma once

#include <functional>
#include <string>

#include "base/console.h"
#include "comm/messages/role.h"
#include "scheduler/observer.h"

namespace congru {

// Shows a person how a run is going: a bar on a terminal, and a plain line now and then elsewhere.
class Progress {
 public:
  explicit Progress(Console& console) : console_(console) {}

  // 0 if it is not known.
  void begin(Index last_step) {
    last_step_ = last_step;
    since_paused_ = {};
  }
  void show_fullness() { shows_fullness_ = true; }
  Index last_step() const { return last_step_; }
  // A built-in model's steps have a loss and tokens, and a program's have its own figures, and perhaps
  // `more`.
  void step(const StepReport& report, const std::function<std::string()>& more = {});
  void evaluating(Split split, Index slices_done, Index slices);
  void evaluation(Index epoch, Index step, Split split, const std::string& scores);
  void saving(Index step);

 private:
  std::string figures(Index step, const std::function<std::string()>& more) const;

  Console& console_;
  Index last_step_ = 0;
  bool shows_fullness_ = false;
  double fullness_ = 0;
  // Exponentially decaying sums over the steps.
  double steps_ = 0;
  double loss_ = 0;
  double tokens_ = 0;
  double seconds_ = 0;
  std::map<std::string, std::pair<double, double>> log_;  // With the steps that had each.
  Stopwatch since_paused_;
  Stopwatch since_drawn_;
  Stopwatch since_logged_;
};

}  // namespace congru
