#pragma once

#include "ops/dense.h"

namespace congru {

// Puts each row of `tokens` at its place among the `rows` of `padded`, and zeros everywhere else.
inline Matrix pad(Device& device, ConstMatrix tokens, Ids rows, Matrix padded) {
  device.zero(padded);
  device.scatter_rows(tokens, rows, padded, Write::kAssign);
  return padded;
}

// The reverse, into `room`.
inline Matrix unpad(ConstMatrix padded, Ids rows, Dense& room) {
  room.device().gather_rows(padded, rows, room.resize(std::ssize(rows), padded.cols));
  return room.view();
}

}  // namespace congru
