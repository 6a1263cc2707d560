#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "comm/client/pushes.h"
#include "comm/client/row_routing.h"
#include "comm/messages/tree_sum.h"

namespace congru {

// Adds up the gradients of a worker's run of slices, and divides the sum among the servers. See Parameters
// for the calls that it shares with that.
class GradientSender {
 public:
  GradientSender(Device& device, const Layout& layout, const Job& job, Outbox& outbox, Index rank);

  // The first slice of a run drops whatever is left of an earlier run.
  void begin(const Compute& compute);
  bool slice_is_alone() const { return compute_.run.count == 1; }
  // A table's gradient is usually of the rows that were pulled, which need not be regrouped twice.
  RowRouting& routing_for_pull(ParameterId table);

  Matrix gradient(ParameterId parameter);
  void push(ParameterId parameter);
  // Sends host memory that is expected to be the dense parameter's next push, which then has nothing to send.
  // It changes no result. It does nothing and returns false in a longer run, and for a parameter whose pushes
  // keep turning out otherwise.
  bool send_ahead(ParameterId parameter, const float* values);

  void push(ParameterId table, const RowSparse& rows);
  // The same in two calls, for a slice that is alone, which saves a copy if the rows do not last. The ids
  // ascend. It returns the copy, whose rows are in another order.
  Matrix keep_rows(ParameterId table, Ids ids, ConstMatrix values);
  void push_kept_rows(ParameterId table);
  // In place of `push_kept_rows`.
  void append_kept_rows(ParameterId table, RowSparse& rows) const;

  void push_nothing(ParameterId parameter);
  void send_pushed() { pushes_.send_full(); }

 private:
  static constexpr int kMostMisses = 3;

  struct DenseGradient {
    DenseTreeSum sum;
    Dense ahead;
    bool is_sent_ahead = false;
    int misses = 0;  // How often in a row what was sent ahead was not what was pushed.
  };
  struct TableGradient {
    RowTreeSum sum;
    std::vector<Dense> regrouped;  // By the node's place.
    std::unique_ptr<RowRouting> pulled = std::make_unique<RowRouting>();
    std::unique_ptr<RowRouting> other_routing = std::make_unique<RowRouting>();
    const RowRouting* routing = nullptr;  // Of the rows that are about to be sent: one of those two.
  };

  Pushes::Node own_slice() const { return {compute_, {compute_.slice.index, 1}}; }
  bool ends_run() const { return compute_.slice.index + 1 == compute_.run.end(); }
  Index first_server() const { return (rank_ + 1) % layout_.shards(); }
  void end_dense(ParameterId parameter);
  void send_pieces(const Pushes::Node& node, ParameterId parameter, const Dense* values,
                   PieceValues::Timing timing);
  void end_table(ParameterId table);
  void route(ParameterId table, Ids ids);
  Dense& regroup(ParameterId table, std::size_t place, Ids ids, ConstMatrix values);
  void send_rows(const Pushes::Node& node, ParameterId table, const Dense& regrouped, Ids counts = {});
  void count_push();

  Device& device_;
  const Layout& layout_;
  Index rank_;
  std::vector<Rounding> roundings_;  // By parameter, as are the next two.
  std::vector<std::unique_ptr<DenseGradient>> dense_;
  std::vector<std::unique_ptr<TableGradient>> tables_;
  Compute compute_;
  Pushes pushes_;
  Index parameters_pushed_ = 0;
};

}  // namespace congru
