#pragma once

#include <functional>
#include <mutex>
#include <vector>

#include "ops/dense.h"
#include "server/id_map.h"

namespace congru {

// A matrix as it was at one moment, for a thread that reads it while another changes it. Rows are copied
// before they change, unless the reader has released them.
class FrozenRows {
 public:
  // The matrix may move and grow, but only while `mutex` is held.
  using Live = std::function<ConstMatrix()>;

  FrozenRows(Device& device, Live live, std::mutex& mutex);

  // For the thread that changes the matrix, with the mutex held.
  void keep(Ids rows);
  void keep_all();
  Index bytes() const { return copies_.size() * bytes_each_copy(); }
  // What `keep` would add, at most.
  Index bytes_to_keep(Index rows) const { return std::min(rows, unsettled_) * bytes_each_copy(); }
  // Nothing more is read, so nothing more is kept.
  void give_up() { unsettled_ = 0; }
  Index rows() const { return std::ssize(settled_); }

  // For the reader. They take the mutex, for a short while at a time. Of a GPU's matrix, another thread may
  // read only what is kept.
  void read(Ids rows, Range cols, float* out);
  void release(Ids rows);

 private:
  Index bytes_each_copy() const { return cols_ * kFloatBytes + IdMap::kMostBytesEach; }
  // `outs` has where each row goes.
  void read_live(Ids rows, Range cols, std::span<float* const> outs);

  Device& device_;
  Live live_;
  std::mutex& mutex_;
  Index cols_;
  std::vector<bool> settled_;  // By row: it is copied, or released.
  Index unsettled_;
  IdMap copies_;
};

}  // namespace congru
