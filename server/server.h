#pragma once

#include <utility>
#include <vector>

#include "server/assignments.h"
#include "server/shard_files.h"
#include "server/shard_save.h"
#include "server/sums.h"
#include "server/waiting_pulls.h"

namespace congru {

// Keeps one shard: serves its weights, sums the gradients that are pushed, and applies and saves what the
// scheduler decides. It updates a stretch at a time, and sends each on its way while it does the next.
class Server final : public Role {
 public:
  // Makes or loads the pieces that `start` gives to shard `rank`.
  Server(Device& device, const Layout& layout, const Start& start, Index rank, Outbox& outbox,
         const UnsavedWeights& unsaved = {});

  void receive(TaskId from, Message message) override;
  bool work() override;
  bool has_background_work() const override { return save_ != nullptr; }

  // For a worker in this process, which adds its gradients straight into the shard, and then says so.
  Shard& shard() { return shard_; }
  void slice_added(const Slice& slice, Index tokens);

 private:
  void on(TaskId from, Pull pull);
  void on(TaskId from, Push push);
  void on(TaskId from, const EndSlice& end);
  void on(TaskId from, Assign assign);
  void on(const Redraw& redraw);
  void on(const Apply& apply);
  void on(const Save& save);
  void on(const Flush& flush);

  void forget(TaskId worker);
  // Takes the parts that are sent ahead out of the push, and puts in those that it refers to.
  void resolve_parts_sent_ahead(TaskId from, Push& push);
  // Whether that attempt at the slice is still to be summed. If so, the shard is ready for it.
  bool admit(TaskId from, Index step, Index slice, Index attempt);
  void continue_update() { sums_->continue_update(blocks_each_stretch_); }
  // Returns whether it has answered.
  bool answer_save_if_over();
  // A save keeps the old values of the rows that an update changes, but not of others.
  void finish_save();
  // Before edits may be carried out.
  void prepare_for_edits();
  void finish_update() { sums_->continue_update(shard_.dense().update_left()); }
  PieceId checked_stream(TaskId from, const Gradient& gradient) const;
  void check_rows(TaskId from, const RowIds& rows) const;
  void check_slice(TaskId from, Index slice) const;

  Shard shard_;
  Assignments assignments_{shard_};
  Index rank_;
  Job job_;
  Slicing slicing_;
  Index save_bytes_;
  Index blocks_each_stretch_;
  Outbox& outbox_;
  std::unique_ptr<Sums> sums_;
  std::unique_ptr<ShardSave> save_;
  Answers answers_{shard_, job_, outbox_, [this] { continue_update(); }};
  WaitingPulls pulls_{shard_, answers_, outbox_, rank_,
                      [this](std::optional<Index> slice) { return sums_->open_step(slice); }};
  std::map<TaskId, std::map<PieceId, Payload>> sent_ahead_;
};

}  // namespace congru
