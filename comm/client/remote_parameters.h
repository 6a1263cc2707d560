#pragma once

#include <utility>
#include <vector>

#include "comm/client/gradient_sender.h"
#include "comm/client/parameters.h"

namespace congru {

// Parameters on servers. It keeps the dense weights of one step, and only the rows of the last pull.
class RemoteParameters final : public Parameters {
 public:
  RemoteParameters(Device& device, const Layout& layout, const Start& start, Outbox& outbox, Index rank = 0);

  void pull(const Slice& slice, std::span<const Lookup> lookups) override;
  // For a caller that knows itself whether it needs the dense weights. If it wants nothing at all, every
  // server answers.
  void request(const Slice& slice, std::span<const Lookup> lookups, bool dense,
               std::optional<Listing> listing = {}, int slot = kWeightSlot);
  // Once its answers have arrived. The ids are in no order.
  Index listed_rows() const { return listed_rows_; }
  std::vector<Index> take_listed_ids() { return std::exchange(listed_ids_, {}); }
  void receive(TaskId from, const Message& message) override;
  PullState state() const override { return state_; }
  bool arrived_before(ParameterId parameter) const override;

  ConstMatrix dense(ParameterId parameter) override { return copies_[parameter].weights.view(); }
  void gather(const Lookup& lookup, Matrix out) override;

  void begin_pushes(const Compute& compute) override { sender_.begin(compute); }
  Matrix gradient(ParameterId parameter) override { return sender_.gradient(parameter); }
  void push(ParameterId parameter) override { sender_.push(parameter); }
  void push(ParameterId table, const RowSparse& rows) override { sender_.push(table, rows); }
  void send_pushed() override { sender_.send_pushed(); }
  GradientSender& sender() { return sender_; }

 private:
  struct Copy {
    Dense weights;  // Of a table: the pulled rows, regrouped by server.
    Wire wire = Wire::kFp32;
    const RowRouting* routing = nullptr;
    Matrix out;                       // See Lookup.
    std::vector<Range> rows_awaited;  // By server.
    Index pieces_awaited = 0;
  };
  enum class Answer : std::uint8_t { kAwaited, kBegun, kWhole };

  // Servers that are asked for nothing are left out, unless `everyone`.
  void ask(const Slice& slice, std::span<const Lookup> lookups, bool dense, std::optional<Listing> listing,
           int slot, bool everyone);
  void finish_if_answered();
  void store(Index server, const Weights& weights);
  void store_rows(Copy& copy, Range rows, const Payload& values);
  // For each of its ids, the row among those that were pulled. It is valid until the next call.
  Ids places_of(const Lookup& lookup);

  Device& device_;
  const Layout& layout_;
  Index rank_;
  std::vector<bool> has_pieces_;  // By server, as is the next.
  std::vector<bool> has_dense_pieces_;
  bool stale_;
  Outbox& outbox_;

  std::vector<Copy> copies_;
  Index dense_step_ = 0;  // Whose dense weights the copies hold.
  bool pulling_dense_ = false;
  Slice slice_;
  // All servers have answered a pull for it, so they take its pushes.
  std::optional<Slice> open_for_;
  Index ticket_ = 0;
  std::vector<ParameterId> tables_pulled_;
  std::vector<Answer> answers_;  // By server.
  Index rows_awaited_ = 0;
  PullState state_ = PullState::kWaiting;
  Index listed_rows_ = 0;
  std::vector<Index> listed_ids_;
  GradientSender sender_;
  std::vector<Index> regrouped_places_;
  std::vector<Index> places_;
};

}  // namespace congru
