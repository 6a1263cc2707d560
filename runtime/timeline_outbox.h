#pragma once

#include <vector>

#include "comm/messages/role.h"

namespace congru {

// A task's outbox, which also reports the task's time and memory if the run asks for them. It then holds what
// is said to the scheduler until the present span ends, so that the timeline arrives before the run can be
// over.
class TimelineOutbox final : public Outbox {
 public:
  explicit TimelineOutbox(Outbox& network) : network_(network) {}

  void set_reporting(Reporting reporting) { reporting_ = reporting; }
  void begin_span() { began_at_ = clock_.seconds(); }
  // Nothing, for work that is not worth a span.
  void end_span(std::optional<Activity> activity);

  void send(TaskId to, Message message) override;
  void progressed() override { network_.progressed(); }
  Index bytes_moved() override { return network_.bytes_moved(); }
  bool allows_threads() const override { return network_.allows_threads(); }
  bool is_near(TaskId task) override { return network_.is_near(task); }
  Allocator& allocator_for(Device& device) override { return network_.allocator_for(device); }

 private:
  void report();

  Outbox& network_;
  Reporting reporting_ = Reporting::kNone;
  Stopwatch clock_;
  double began_at_ = 0;
  std::vector<Span> spans_;
  std::vector<Message> held_;
  Index reports_ = 0;
  Index peak_bytes_ = 0;
};

// What a task does on getting the message.
std::optional<Activity> activity_of(const Message& message);

}  // namespace congru
