#pragma once

#include <array>
#include <optional>

#include "comm/messages/role.h"
#include "models/model.h"

namespace congru {

// Computes the slices that the scheduler hands it, one at a time. It keeps nothing between them that another
// worker could not make again.
class Worker final : public Role {
 public:
  Worker(const Start& start, Index rank, Model& model, Parameters& parameters, Outbox& outbox);

  void receive(TaskId from, Message message) override;
  bool work() override;

 private:
  void begin(const Slice& slice);
  Slice likely_after(const Slice& slice) const;
  void pull_next_early();

  Index rank_;
  Index workers_;
  Index slices_;
  std::array<Index, 3> slices_of_split_;
  Model& model_;
  Parameters& parameters_;
  Outbox& outbox_;
  std::optional<Slice> slice_;
  Compute compute_;  // The latest.
  bool pulls_early_;
  bool has_tables_;
  std::optional<Slice> begun_early_;  // The model has begun it, but the scheduler has not asked for it.
  Stopwatch since_begun_;
  double seconds_ = 0;  // Of computing, since then.
  Index bytes_reported_;
};

}  // namespace congru
