#pragma once

#include <map>
#include <utility>
#include <vector>

#include "comm/role.h"
#include "server/shard.h"

namespace congru {

// Keeps one shard: serves its weights, adds each step's slices in slice order whatever order they come in,
// and applies what the scheduler decides.
class Server final : public Role {
 public:
  // Makes or loads the pieces that `start` gives to shard `rank`.
  Server(Device& device, const Layout& layout, const Start& start, Index rank, Outbox& outbox);

  void receive(TaskId from, Message message) override;

  // For a worker in this process, which adds its gradients straight into the shard, and then says so.
  Shard& shard() { return shard_; }
  void slice_added(const Slice& slice);

 private:
  // A dense piece or a table, as one of its pieces names it. Every slice pushes each stream once.
  struct Stream {
    Index slices_added = 0;
    std::map<Index, Push> early;  // By slice.
  };

  void on(TaskId from, Pull pull);
  void on(TaskId from, Push push);
  void on(const Apply& apply);
  void on(const Save& save);

  Weights read(const Pull& pull);
  PieceId stream_of(TaskId from, const Push& push) const;
  void check_rows(TaskId from, const RowIds& rows) const;
  void add(const Push& push);
  void open_step();
  void report();

  Shard shard_;
  TrainSpec train_;
  Outbox& outbox_;
  Index step_;  // The one being summed.
  std::map<PieceId, Stream> streams_;
  Index streams_open_ = 0;
  std::vector<std::pair<TaskId, Message>> ahead_;  // For a step that has not opened here yet.
  std::vector<PieceValues> snapshot_;              // Of the dense weights, shared by this step's pulls.
  Dense scratch_;
  double busy_seconds_ = 0;
};

}  // namespace congru
