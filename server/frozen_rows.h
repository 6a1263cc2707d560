#pragma once

#include <functional>
#include <mutex>
#include <vector>

#include "ops/dense.h"
#include "server/id_map.h"

namespace congru {

// Into the host's memory. If the device is the CPU, any thread may call this.
void peek_rows(Device& device, ConstMatrix table, Ids rows, Matrix out);

// A matrix as it was at one moment, for a thread that reads it while another changes it. Rows are copied
// before they change, unless the reader has released them.
class FrozenRows {
 public:
  // The matrix as it is. It may move and grow, but only while `mutex` is held.
  struct Live {
    Index rows = 0;
    Index cols = 0;
    std::function<void(Ids rows, Range cols, Matrix out)> peek;
    // Without the mutex, so that `peek` is quick.
    std::function<void(Ids rows, Range cols)> prepare = [](Ids /*rows*/, Range /*cols*/) {};
  };

  FrozenRows(Live live, std::mutex& mutex);

  // For the thread that changes the matrix, with the mutex held.
  void keep(Ids rows);
  void keep_all();
  Index bytes() const { return copies_.size() * bytes_each_copy(); }
  // What `keep` would add, at most.
  Index bytes_to_keep(Index rows) const { return std::min(rows, unsettled_) * bytes_each_copy(); }
  // Nothing more is read, so nothing more is kept.
  void give_up() { unsettled_ = 0; }
  // Before anything is kept: only these will be read.
  void release_all_but(std::span<const IdMap::Place> rows);
  Index rows() const { return std::ssize(settled_); }

  // For the reader. They take the mutex, for a short while at a time. Of a GPU's matrix, another thread may
  // read only what is kept.
  void read(Ids rows, Range cols, float* out);
  void release(Ids rows);

 private:
  Index bytes_each_copy() const { return live_.cols * kFloatBytes + IdMap::kMostBytesEach; }

  Live live_;
  std::mutex& mutex_;
  std::vector<bool> settled_;  // By row: it is copied, or released.
  Index unsettled_;
  IdMap copies_;
  std::vector<float> room_;
};

}  // namespace congru
