#pragma once

#include <memory>
#include <vector>

#include "comm/pushes.h"
#include "comm/row_routing.h"
#include "ops/row_sparse.h"

namespace congru {

// Divides a slice's gradient among the servers. See Parameters for the calls that it shares with that.
class GradientSender {
 public:
  GradientSender(Device& device, const ServerMap& map, const Job& job, Outbox& outbox);

  void begin(const Slice& slice);
  void set_attempt(Index attempt) { pushes_.set_attempt(attempt); }
  // A table's gradient is usually of the rows that were pulled, which need not be regrouped twice.
  RowRouting& routing_for_pull(ParameterId table);

  Matrix gradient(ParameterId parameter);
  void push(ParameterId parameter);
  // Sends host memory that is expected to be the dense parameter's next push, which then has nothing to send.
  // It changes no result, and is ignored for a parameter whose pushes keep turning out otherwise.
  void send_ahead(ParameterId parameter, const float* values);

  void push(ParameterId table, const RowSparse& rows);
  // The same in two calls, which saves a copy if the rows do not last. The ids ascend. It returns the copy,
  // whose rows are in another order.
  Matrix keep_rows(ParameterId table, Ids ids, ConstMatrix values);
  void push_kept_rows(ParameterId table);
  // In place of `push_kept_rows`.
  void append_kept_rows(ParameterId table, RowSparse& rows) const;

  // Ends a slice that may have left some parameters out.
  void push_no_more();

 private:
  struct Outgoing {
    Dense gradient;  // A table's rows are regrouped by server.
    std::unique_ptr<RowRouting> pulled = std::make_unique<RowRouting>();
    std::unique_ptr<RowRouting> other_routing = std::make_unique<RowRouting>();
    const RowRouting* routing = nullptr;  // Of the gradient's rows until they are sent: one of those two.
    Dense ahead{gradient.device()};
    bool is_sent_ahead = false;
    int misses = 0;  // How often in a row what was sent ahead was not what was pushed.
  };

  void route(ParameterId table, Ids ids);
  void send_pieces(ParameterId parameter, const Dense& values, PieceValues::Timing timing);
  void send_rows(ParameterId table, const Dense& regrouped);
  void count_push();

  Device& device_;
  const ServerMap& map_;
  const Layout& layout_;
  Wire wire_;
  Outbox& outbox_;
  std::vector<Outgoing> outgoing_;  // By parameter.
  Slice slice_;
  Pushes pushes_;
  Index parameters_pushed_ = 0;
};

}  // namespace congru
