#pragma once

#include <algorithm>

#include "comm/client/gradient_sender.h"
#include "comm/client/pulls.h"

namespace congru {

// A program's view of the client of the servers, for one generation. It adds up a slice's pushes until its
// step sends them. All memory is on the host, and all arguments are checked.
class RankParameters {
 public:
  RankParameters(Start start, Outbox& outbox, Index rank);

  const Layout& layout() const { return layout_; }
  Device& device() { return *cpu_; }
  Pulls& pulls() { return pulls_; }
  GradientSender& sender() { return sender_; }

  Index seed() const { return start_.job.train.seed; }

  // Without rows, these two take the whole parameter. The messages take their slot and their edit from
  // `like`.
  void assign(ParameterId parameter, std::optional<Ids> rows, const float* values, const Assign& like = {});
  // If they `last` until the pushes are sent or dropped, they may not be copied.
  void add(ParameterId parameter, std::optional<Ids> rows, const float* values, bool last);

  bool has_pushes() const { return std::ranges::any_of(sums_, &Sum::has_values); }
  void drop_pushes();
  // Those that have no gradient, not even one of no rows.
  std::vector<ParameterId> left_out() const;
  // Sends them, multiplied by `weight`, for the slice that the sender has begun.
  void send_pushes(float weight);

 private:
  struct Sum {
    RowSparse rows;
    bool has_gradient = false;
    bool has_values = false;
    Matrix dense;
    std::optional<RowTreeSum::Rows> borrowed;  // In place of `rows`.
  };

  void assign_rows(ParameterId table, std::optional<Ids> rows, const float* values, const Assign& like);
  void add_rows(Sum& sum, Ids ids, const float* values);
  void copy_borrowed(Sum& sum);

  Start start_;
  Outbox& outbox_;
  Layout layout_;
  std::unique_ptr<Device> cpu_;
  Routings routings_;
  Pulls pulls_;
  GradientSender sender_;
  std::vector<Sum> sums_;  // By parameter.
  std::vector<Index> every_row_;
};

}  // namespace congru
