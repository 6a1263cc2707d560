#include "runtime/reports/bottleneck.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

namespace congru {
namespace {

std::string for_computing(const Job& job, const Plan& plan) {
  if (plan.backend == Backend::kCpu) return "give it more cores or hosts, or GPUs";
  return job.train.precision == Precision::kFp32 ? R"(add GPUs, or set train.precision = "tf32" or "bf16")"
                                                 : "add GPUs";
}

std::string for_updating(const Job& job) {
  const bool whole_tables = !job.model.sparse || job.model.samples == 0;
  return fmt::format("raise train.batch{}{}", job.cluster.servers > 0 ? ", or add servers" : "",
                     whole_tables ? ", or update large tables by rows (model.sparse, model.samples)" : "");
}

std::string for_the_wire(const Job& job, const Plan& plan) {
  if (plan.hosts.size() == 1) return "on one host, use --workers 1 --servers 0, or raise train.batch";
  return fmt::format("add servers, or raise train.batch{}{}",
                     job.cluster.wire != Wire::kInt8 ? R"(, or set cluster.wire = "int8")" : "",
                     job.cluster.encrypt ? ", or on a private network cluster.encrypt = false" : "");
}

std::string for_waiting(const Job& job) {
  if (job.train.slices % job.cluster.workers != 0)
    return "in a new run, make train.slices the workers times a power of two";
  if (job.cluster.workers == 1) return "raise train.batch, since these steps are very short";
  return "raise train.batch or, if some workers are slower, train.slices or train.staleness";
}

}  // namespace

void Bottleneck::began(Activity activity, double now) {
  uncounted_[std::exchange(present_, activity)] += now - std::exchange(since_, now);
}

void Bottleneck::stepped(const StepParts& parts, double now) {
  began(present_, now);
  for (auto& [activity, seconds] : uncounted_) seconds_[activity] += std::exchange(seconds, 0);
  parts_ += parts;
}

std::string Bottleneck::verdict(const Job& job, const Plan& plan) const {
  if (seconds_.empty()) return "";
  const auto spent = [&](Activity activity) {
    return seconds_.contains(activity) ? seconds_.at(activity) : 0;
  };
  struct Cause {
    double seconds;
    std::string name;
    std::string remedy;
  };
  const std::array causes{
      Cause{parts_.compute_seconds, "computing", for_computing(job, plan)},
      Cause{parts_.update_seconds, "summing and updating", for_updating(job)},
      Cause{parts_.wire_seconds, "the wire", for_the_wire(job, plan)},
      Cause{std::max(0.0, spent(Activity::kStep) - parts_.total()), "waiting", for_waiting(job)},
      Cause{spent(Activity::kEvaluate), "evaluating", "validate on less data (data.valid, data.holdout)"},
      Cause{spent(Activity::kSave), "saving",
            "save less often (train.checkpoint_seconds, train.checkpoint_steps)"}};
  double total = 0;
  for (const Cause& cause : causes) total += cause.seconds;
  const Cause& largest = *std::ranges::max_element(causes, {}, &Cause::seconds);
  return fmt::format("limited by {}, which took {:.0f}% of the time; to go faster, {}", largest.name,
                     100 * largest.seconds / total, largest.remedy);
}

}  // namespace congru
