#include "runtime/reports/progress.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace congru {
namespace {

constexpr double kRedrawSeconds = 0.1;
constexpr double kLogSeconds = 10;
constexpr double kFading = 0.95;

std::string clock_time(double seconds) {
  const auto whole = static_cast<Index>(std::ceil(seconds));
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

std::string bar(Index done, Index total, Index width) {
  constexpr Index kNarrowest = 5;
  constexpr Index kWidest = 40;
  if (width < kNarrowest) return "";
  width = std::min(width, kWidest);
  return fmt::format("[{:-<{}}] ", std::string(done * width / total, '#'), width);
}

}  // namespace

std::string Progress::figures(Index step, const std::function<std::string()>& more) const {
  std::string text =
      last_step_ > 0 ? fmt::format("step {}/{}", step, last_step_) : fmt::format("step {}", step);
  for (const auto& [name, sums] : log_) text += fmt::format("  {} {:.4g}", name, sums.first / sums.second);
  text += more ? fmt::format("  {:.{}f} steps/s", steps_ / seconds_, steps_ < 100 * seconds_ ? 2 : 0)
               : fmt::format("  loss {:.3f}  {} tokens/s", loss_ / tokens_,
                             with_separators(static_cast<Index>(tokens_ / seconds_)));
  if (last_step_ > 0)
    text += fmt::format("  {} left", clock_time(static_cast<double>(last_step_ - step) * seconds_ / steps_));
  if (shows_fullness_ && fullness_ >= 0.01) text += fmt::format("  servers {:.0f}% full", 100 * fullness_);
  const std::string rest = more ? more() : "";
  return rest.empty() ? text : text + "  " + rest;
}

void Progress::step(const StepReport& report, const std::function<std::string()>& more) {
  const bool first = steps_ == 0;
  steps_ = kFading * steps_ + 1;
  loss_ = kFading * loss_ + report.score.loss;
  tokens_ = kFading * tokens_ + static_cast<double>(report.score.tokens);
  // Without any evaluation that came before the step.
  seconds_ = kFading * seconds_ + std::max(1e-9, std::min(report.seconds, since_paused_.seconds()));
  for (const auto& [name, value] : report.log) {
    auto& [sum, steps] = log_[name];
    if (!std::isfinite(sum)) sum = steps = 0;
    sum = kFading * sum + value;
    steps = kFading * steps + 1;
  }
  since_paused_ = {};
  fullness_ = report.fullness;

  const bool last = report.step == last_step_;
  if (!last && !first && since_drawn_.seconds() < kRedrawSeconds) return;
  since_drawn_ = {};
  const std::optional<Index> width = console_.width();
  if (last || (!width && (first || since_logged_.seconds() > kLogSeconds))) {
    since_logged_ = {};
    console_.say(figures(report.step, more));
  } else if (width) {
    std::string text = figures(report.step, more);
    // A narrow terminal shows the loss, the speed and the time, and leaves the step out.
    if (std::ssize(text) >= *width && !more) text.erase(0, text.find("loss"));
    constexpr Index kFigureColumns = 60;
    const Index room = last_step_ > 0 ? *width - 4 - std::max(kFigureColumns, std::ssize(text)) : 0;
    console_.show_status(bar(report.step, last_step_, room) + text);
  }
}

void Progress::evaluating(Split split, Index slices_done, Index slices) {
  if (since_drawn_.seconds() < kRedrawSeconds) return;
  since_drawn_ = {};
  console_.show_status(
      fmt::format("{}evaluating on the {} split", bar(slices_done, slices, 16), name_of(split)));
}

void Progress::evaluation(Index epoch, Index step, Split split, const std::string& scores) {
  console_.say(fmt::format("epoch {}, step {}: {} {}", epoch, step, name_of(split), scores));
  since_paused_ = {};
}

void Progress::saving(Index step) { console_.show_status(fmt::format("saving step {}", step)); }

}  // namespace congru
