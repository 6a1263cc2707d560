#pragma once

#include <optional>
#include <vector>

#include "comm/client/gradient_sender.h"
#include "comm/client/parameters.h"
#include "comm/client/pulls.h"

namespace congru {

// A built-in model's view of the client of the servers.
class RemoteParameters final : public Parameters {
 public:
  // `start` must outlive it.
  RemoteParameters(Device& device, const Layout& layout, const Start& start, Outbox& outbox, Index rank = 0);

  void pull(const Slice& slice, std::span<const Lookup> lookups) override;
  bool takes_hints() const override { return !pulls_.are_near(); }
  void prefetch(const Slice& next, std::span<const Lookup> lookups) override;
  void receive(TaskId from, const Message& message) override;
  PullState state() const override { return fetch_ ? fetch_->state() : PullState::kWaiting; }
  bool arrived_before(ParameterId parameter) const override;

  ConstMatrix dense(ParameterId parameter) override { return pulls_.dense().values(parameter); }
  void gather(const Lookup& lookup, Matrix out) override;

  void begin_pushes(const Compute& compute) override { sender_.begin(compute); }
  Matrix gradient(ParameterId parameter) override { return sender_.gradient(parameter); }
  void push(ParameterId parameter) override { sender_.push(parameter); }
  void push(ParameterId table, const RowSparse& rows) override {
    sender_.push(table, rows.ids(), rows.values());
  }
  void send_pushed() override { sender_.send_pushed(); }
  void end_slice() override;

 private:
  Routings routings_;
  Pulls pulls_;
  GradientSender sender_;
  std::vector<Dense> rows_;  // By table: those of the last pull.
  std::vector<WantedRows> wanted_;
  std::optional<Fetch> fetch_;
};

}  // namespace congru
