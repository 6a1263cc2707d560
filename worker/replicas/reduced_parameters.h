#pragma once

#include <vector>

#include "comm/parameters.h"
#include "worker/replicas/link.h"

namespace congru {

// One replica's parameters, whose pushes are summed over all replicas before they go on. Dense gradients are
// reduced in buckets while backward runs. Rows are gathered at its end, and merged in rank order.
class ReducedParameters final : public Parameters {
 public:
  // What the replicas share: by rank and then by parameter, the rows that each has pushed.
  using Board = std::vector<std::vector<const RowSparse*>>;

  ReducedParameters(Parameters& inner, const Blueprint& blueprint, Link& link, Board& board);

  void pull(const Slice& slice, std::span<const Lookup> lookups) override { inner_.pull(slice, lookups); }
  void receive(TaskId from, const Message& message) override { inner_.receive(from, message); }
  PullState state() const override { return inner_.state(); }
  ConstMatrix dense(ParameterId parameter) override { return inner_.dense(parameter); }
  void gather(const Lookup& lookup, Matrix out) override { inner_.gather(lookup, out); }
  Matrix gradient(ParameterId parameter) override { return inner_.gradient(parameter); }

  void push(ParameterId parameter) override;
  void push(ParameterId table, const RowSparse& rows) override;

 private:
  void send_bucket();
  void gather_rows(ParameterId table);
  void finish_if_last();

  Parameters& inner_;
  const Blueprint& blueprint_;
  Link& link_;
  Board& board_;
  std::vector<Matrix> bucket_;
  Index bucket_floats_ = 0;
  std::vector<ParameterId> pushed_;
  std::vector<RowSparse> gathered_;  // By parameter.
};

}  // namespace congru
