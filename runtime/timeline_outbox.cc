#include "runtime/timeline_outbox.h"

#include "base/peak_memory.h"

namespace congru {

void TimelineOutbox::send(TaskId to, Message message) {
  if (to != kScheduler || reporting_ == Reporting::kNone) return network_.send(to, std::move(message));
  held_.push_back(std::move(message));
}

void TimelineOutbox::end_span(std::optional<Activity> activity) {
  constexpr std::size_t kMostSpansHeld = 1024;
  if (activity && reporting_ == Reporting::kMemoryAndSpans)
    spans_.push_back({*activity, began_at_, clock_.seconds()});
  if (!held_.empty() || spans_.size() == kMostSpansHeld) report();
  for (Message& message : held_) network_.send(kScheduler, std::move(message));
  held_.clear();
}

void TimelineOutbox::report() {
  // Reading the peak memory would slow a small step, and it grows mostly in the first steps.
  constexpr Index kReportsEachLook = 16;
  const Index before = peak_bytes_;
  if (++reports_ < kReportsEachLook || reports_ % kReportsEachLook == 0) peak_bytes_ = peak_memory();
  if (!spans_.empty() || peak_bytes_ != before)
    network_.send(kScheduler, Timeline{clock_.seconds(), peak_bytes_, std::exchange(spans_, {})});
}

std::optional<Activity> activity_of(const Message& message) {
  if (std::holds_alternative<Start>(message)) return Activity::kLoad;
  if (std::holds_alternative<Save>(message)) return Activity::kSave;
  if (std::holds_alternative<Compute>(message)) return Activity::kPull;
  if (std::holds_alternative<Weights>(message)) return Activity::kTakeWeights;
  if (std::holds_alternative<Pull>(message)) return Activity::kServe;
  if (std::holds_alternative<Push>(message)) return Activity::kSum;
  if (std::holds_alternative<Apply>(message)) return Activity::kUpdate;
  return std::nullopt;
}

}  // namespace congru
