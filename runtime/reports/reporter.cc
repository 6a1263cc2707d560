#include "runtime/reports/reporter.h"

#include <fmt/format.h>

namespace congru {

Reporter::Reporter(const PreparedRun& prepared, const RunFolder& folder, Address of_scheduler,
                   const Path& trace, Console& console)
    : prepared_(prepared),
      console_(console),
      folder_(folder),
      of_scheduler_(std::move(of_scheduler)),
      schedule_(prepared.spec.job.train, prepared.spec.model_info),
      logs_(folder),
      progress_(console) {
  progress_.begin(schedule_.last_step());
  if (prepared.spec.job.cluster.tables.memory) progress_.show_fullness();
  logs_.board.go_back_to(prepared.spec.resumed ? prepared.spec.resumed->step : 0);
  if (!trace.empty()) trace_.emplace(trace, console);
  if (const std::optional<Checkpoint>& resumed = prepared.spec.resumed) {
    console.say(fmt::format("resuming {} after step {}", folder.root().string(), resumed->step));
    logs_.metrics.resume(resumed->step);
  }
}

void Reporter::began(Activity activity, Index step) {
  bottleneck_.began(activity, clock_.seconds());
  if (trace_) trace_->began(activity, step);
  if (activity == Activity::kSave) progress_.saving(step);
}

void Reporter::reported(TaskId task, const Timeline& timeline) {
  if (trace_) trace_->add(task, timeline);
}

void Reporter::stepped(const StepReport& report) {
  bottleneck_.stepped(report.parts, clock_.seconds());
  logs_.metrics.step(report);
  logs_.board.add(report.step, "train",
                  {{"loss", report.score.mean()},
                   {"norm", report.norm},
                   {"rate", schedule_.rate(report.step)},
                   {"tokens_per_second", static_cast<double>(report.score.tokens) / report.seconds}});
  progress_.step(report);
}

void Reporter::evaluated(Index step, Split split, const Score& score) {
  logs_.metrics.evaluation(prepared_.formatter.json(step, split, score));
  logs_.board.add(step, name_of(split), prepared_.formatter.figures(score));
  progress_.evaluation(schedule_.epoch(step), step, split, prepared_.formatter.line(score));
}

void Reporter::finished(Index step, const std::map<Split, Score>& scores) {
  model_step_ = step;
  scores_ = scores;
}

void Reporter::rolled_back(Index step) {
  logs_.rolled_back(step);
  console_.say(step == 0 ? "going back to the start"
                         : fmt::format("going back to the checkpoint of step {}", step));
}

void Reporter::say_what_limited() {
  const std::string verdict = bottleneck_.verdict(prepared_.spec.job, prepared_.spec.plan);
  if (!verdict.empty()) console_.say(verdict);
}

void Reporter::print_results() const {
  console_.show_status("");
  for (const auto& [split, score] : scores_) {
    for (const std::string& warning : prepared_.formatter.warnings(score))
      console_.warn(fmt::format("{}: {}", name_of(split), warning));
    print_result(fmt::format("{} {}", name_of(split), prepared_.formatter.line(score)));
  }
  print_result(
      fmt::format("the model after {} is {}", counted(model_step_, "step"), folder_.model().string()));
}

}  // namespace congru
