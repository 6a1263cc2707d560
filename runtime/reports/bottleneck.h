#pragma once

#include <map>
#include <string>

#include "scheduler/observer.h"
#include "scheduler/run_spec.h"

namespace congru {

// Adds up where a run's time goes from its first step to its last, and says what took most.
class Bottleneck {
 public:
  // Times are in seconds, on any one clock.
  void began(Activity activity, double now);
  void stepped(const StepParts& parts, double now);
  // One line, with what to change. Empty if no step was done.
  std::string verdict(const Job& job, const Plan& plan) const;

 private:
  Activity present_ = Activity::kLoad;
  double since_ = 0;
  std::map<Activity, double> uncounted_;  // Since the last step.
  std::map<Activity, double> seconds_;
  StepParts parts_;
};

}  // namespace congru
