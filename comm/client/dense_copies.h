#pragma once

#include <vector>

#include "comm/messages/messages.h"
#include "comm/messages/wire.h"

namespace congru {

// A worker's copy of one step's dense weights.
class DenseCopies {
 public:
  // With `defers`, the pieces stay in their messages, so that `read` is the only copy that they take.
  DenseCopies(Device& device, const Layout& layout, const Job& job, bool defers);

  void begin();
  // It returns false for a piece that does not fit.
  bool store(const PieceValues& piece);
  bool arrived_before(ParameterId parameter) const;

  // Once it has arrived.
  ConstMatrix values(ParameterId parameter);
  void read(ParameterId parameter, float* out);
  // A server that has lent its weights must copy them before its next update, unless they are given back.
  // After `drop`, nothing may be read until the next `begin`.
  void copy_out_of_messages();
  void drop();

 private:
  struct Copy {
    Dense values;
    Wire wire = Wire::kFp32;
    std::vector<PieceValues> deferred;
    Index pieces_awaited = 0;
  };

  void unpack_deferred(const Copy& copy, float* out) const;

  Device& device_;
  const Layout& layout_;
  bool defers_;
  std::vector<Copy> copies_;  // By parameter.
};

}  // namespace congru
