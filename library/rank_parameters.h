#pragma once

#include <algorithm>

#include "comm/client/remote_parameters.h"

namespace congru {

// What a rank keeps for one generation: its copies of weights, and the sums of its pushes until a step sends
// them. All memory is on the host, and all arguments are checked.
class RankParameters {
 public:
  RankParameters(Start start, Outbox& outbox, Index rank);

  const Layout& layout() const { return layout_; }
  RemoteParameters& remote() { return remote_; }

  Index seed() const { return start_.job.train.seed; }

  // The messages of these two take their slot and their edit from `like`.
  void assign(ParameterId parameter, const std::shared_ptr<const std::vector<float>>& values,
              const Assign& like = {});
  void assign_rows(ParameterId table, Ids ids, const float* values, const Assign& like = {});
  // Of the dense weights that were pulled last. Without rows, these two take the whole parameter.
  void read_dense(ParameterId parameter, std::optional<Ids> rows, Matrix out);
  void add(ParameterId parameter, std::optional<Ids> rows, const float* values);

  bool has_pushes() const { return std::ranges::count(pushed_, true) > 0; }
  void drop_pushes();
  // Those that have no gradient, not even one of no rows.
  std::vector<ParameterId> left_out() const;
  // Sends them, multiplied by `weight`, for the slice that the sender has begun.
  void send_pushes(float weight);

 private:
  void add_rows(ParameterId table, Ids ids, ConstMatrix values, bool first);

  Start start_;
  Outbox& outbox_;
  Layout layout_;
  std::unique_ptr<Device> cpu_;
  RemoteParameters remote_;
  std::vector<RowSparse> row_sums_;  // By parameter, as are the next four.
  std::vector<Matrix> dense_sums_;
  std::vector<Matrix> kept_rows_;  // In place of a row sum, while the sender has the table's only push.
  std::vector<bool> pushed_;
  std::vector<bool> has_gradient_;
  std::vector<Index> every_row_;
};

}  // namespace congru
