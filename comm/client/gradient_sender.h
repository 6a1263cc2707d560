#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "comm/client/pushes.h"
#include "comm/client/row_routing.h"
#include "comm/messages/tree_sum.h"

namespace congru {

// The half of a worker's client that adds up the gradients of a run of slices, and divides the sum among the
// servers. See Parameters for the calls that it shares with that.
class GradientSender {
 public:
  GradientSender(Device& device, const Layout& layout, const Job& job, Outbox& outbox, Index rank,
                 Routings& routings);

  // The first slice of a run drops whatever is left of an earlier run.
  void begin(const Compute& compute);

  Matrix gradient(ParameterId parameter);
  void push(ParameterId parameter);
  // Sends host memory that is expected to be the dense parameter's next push, which then has nothing to send.
  // It changes no result. It does nothing and returns false in a longer run, and for a parameter whose pushes
  // keep turning out otherwise.
  bool send_ahead(ParameterId parameter, const float* values);
  // The ids ascend. Both are copied.
  void push(ParameterId table, Ids ids, ConstMatrix values);
  void send_pushed() { pushes_.send_full(); }
  // The slice has nothing for the parameters that it has not pushed.
  void end_slice();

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
    std::vector<bool> has_part;    // By server.
  };

  Pushes::Node own_slice() const { return {compute_, {compute_.slice.index, 1}}; }
  bool slice_is_alone() const { return compute_.run.count == 1; }
  bool ends_run() const { return compute_.slice.index + 1 == compute_.run.end(); }
  Index first_server() const { return (rank_ + 1) % layout_.shards(); }
  void end_dense(ParameterId parameter);
  void send_pieces(const Pushes::Node& node, ParameterId parameter, const Dense* values,
                   PieceValues::Timing timing);
  void send_rows(const Pushes::Node& node, ParameterId table, const RowTreeSum::Rows& rows);

  Device& device_;
  Allocator& for_messages_;
  const Layout& layout_;
  Index rank_;
  Routings& routings_;
  std::vector<Rounding> roundings_;  // By parameter, as are the next three.
  std::vector<std::unique_ptr<DenseGradient>> dense_;
  std::vector<std::unique_ptr<TableGradient>> tables_;
  std::vector<bool> pushed_;
  Compute compute_;
  Pushes pushes_;
};

}  // namespace congru
