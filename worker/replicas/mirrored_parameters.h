#pragma once

#include <vector>

#include "comm/client/parameters.h"
#include "worker/replicas/link.h"

namespace congru {

// One replica's view of parameters that are on servers. Only the first replica talks to them: it pulls for
// all, so weights cross to the devices once, and it alone pushes.
class MirroredParameters final : public Parameters {
 public:
  // `source` is on the first replica's device, and null for the others.
  MirroredParameters(Parameters* source, const ModelInfo& model_info, Link& link);

  // Only notes what is wanted.
  void pull(const Slice& slice, std::span<const Lookup> lookups) override;
  // For a replica that has finished its share of a slice, while others go on pulling.
  void rest() { lookups_.clear(); }
  // On the first replica, once each has pulled or rests. In an evaluation, they may want different tables.
  void pull_for(std::span<MirroredParameters* const> all);
  // On every replica at once, when that has arrived.
  void distribute();

  void receive(TaskId from, const Message& message) override { source_->receive(from, message); }
  // The others run only once the first has everything.
  PullState state() const override { return source_ != nullptr ? source_->state() : PullState::kArrived; }
  ConstMatrix dense(ParameterId parameter) override;
  void gather(const Lookup& lookup, Matrix out) override;
  Matrix gradient(ParameterId parameter) override;
  void push(ParameterId parameter) override;
  void push(ParameterId table, const RowSparse& rows) override;
  void send_pushed() override {
    if (source_ != nullptr) source_->send_pushed();
  }
  void end_slice() override {
    if (source_ != nullptr) source_->end_slice();
  }

 private:
  struct Copy {
    Dense weights;  // Of a table: each replica's distinct rows, one replica after the other.
    Dense gradient;
    Range own_rows;
    RowIndex all_rows;  // On the first replica.
    Index row_count = 0;
  };

  Parameters* source_;
  const ModelInfo& model_info_;
  Link& link_;
  std::vector<Copy> copies_;
  Slice slice_;
  std::vector<Lookup> lookups_;
  std::vector<ParameterId> tables_;  // That any replica looks up.
  std::vector<Lookup> joint_lookups_;
  std::vector<Index> ids_;
  std::vector<Broadcast> broadcasts_;
  std::optional<Slice> dense_for_;  // With staleness, even slices of one step see different weights.
};

}  // namespace congru
