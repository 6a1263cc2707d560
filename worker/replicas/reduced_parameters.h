#pragma once

#include <vector>

#include "comm/client/parameters.h"
#include "worker/replicas/link.h"

namespace congru {

// One replica's parameters, whose pushes are summed over all replicas before they go on. Dense gradients are
// reduced in buckets while backward runs. Rows are gathered at its end, and merged in rank order.
class ReducedParameters final : public Parameters {
 public:
  // What one replica shows the others of its slice.
  struct Posted {
    std::vector<const RowSparse*> rows;  // By parameter.
    Index tokens = 0;
  };
  using Board = std::vector<Posted>;  // By rank.

  // With `has_servers`, a bucket goes on to them as soon as it is reduced.
  ReducedParameters(Parameters& inner, const ModelInfo& model_info, Link& link, Board& board,
                    bool has_servers = false);

  void pull(const Slice& slice, std::span<const Lookup> lookups) override { inner_.pull(slice, lookups); }
  void receive(TaskId from, const Message& message) override { inner_.receive(from, message); }
  PullState state() const override { return inner_.state(); }
  ConstMatrix dense(ParameterId parameter) override { return inner_.dense(parameter); }
  void gather(const Lookup& lookup, Matrix out) override { inner_.gather(lookup, out); }

  void set_tokens(Index tokens) override { board_[link_.rank()].tokens = tokens; }
  Matrix gradient(ParameterId parameter) override;
  void push(ParameterId parameter) override;
  void push(ParameterId table, const RowSparse& rows) override;
  void end_slice() override;

 private:
  void send_bucket();
  void push_reduced();
  void add_broadcasts_of(ParameterId table);

  Parameters& inner_;
  const ModelInfo& model_info_;
  Link& link_;
  Board& board_;
  bool has_servers_;
  Index full_bucket_floats_;
  std::vector<Matrix> bucket_;
  Index bucket_floats_ = 0;
  std::vector<Broadcast> broadcasts_;
  std::vector<ParameterId> pushed_;
  // Two places in `pushed_`: up to which all are in buckets that were sent, and up to which those have gone
  // on.
  std::size_t reducing_ = 0;
  std::size_t passed_on_ = 0;
  std::vector<RowSparse> gathered_;  // By parameter.
};

}  // namespace congru
