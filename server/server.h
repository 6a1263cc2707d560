#pragma once

#include <utility>
#include <vector>

#include "server/sums.h"

namespace congru {

// Keeps one shard: serves its weights, sums the gradients that are pushed, and applies and saves what the
// scheduler decides. It updates a stretch at a time, and sends each on its way while it does the next.
class Server final : public Role {
 public:
  // Makes or loads the pieces that `start` gives to shard `rank`.
  Server(Device& device, const Layout& layout, const Start& start, Index rank, Outbox& outbox);

  void receive(TaskId from, Message message) override;
  bool work() override;

  // For a worker in this process, which adds its gradients straight into the shard, and then says so.
  Shard& shard() { return shard_; }
  void slice_added(const Slice& slice, Index tokens);

 private:
  void on(TaskId from, Pull pull);
  void on(TaskId from, Push push);
  void on(TaskId from, const Rest& rest);
  void on(TaskId from, const Assign& assign);
  void on(const Apply& apply);
  void on(const Save& save);

  // Whether that step of the slice is still to be summed. If so, the shard is ready for it.
  bool admit(TaskId from, Index step, Index slice);
  void finish_update() { sums_->continue_update(shard_.update_left()); }
  void answer(TaskId to, const Pull& pull);
  Dense& room_for(const RowIds& rows);
  PieceId checked_stream(TaskId from, const Gradient& gradient) const;
  void check_rows(TaskId from, const RowIds& rows) const;
  void check_slice(TaskId from, Index slice) const;

  Shard shard_;
  Index slices_;
  Wire wire_;
  bool plain_sums_;  // Which may be infinite.
  Index blocks_each_stretch_;
  Outbox& outbox_;
  std::unique_ptr<Sums> sums_;
  std::map<TaskId, Pull>
      waiting_;  // For a step that has not opened here yet. A worker has one pull at a time.
  // By table: memory for answers, each part of which is free again once its message has left.
  std::map<ParameterId, std::vector<Dense>> answer_rooms_;
};

}  // namespace congru
