#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>

#include "ops/matrix.h"

namespace congru {

// Stands for the weights of a parameter, or of a part of one. It is a sum of hashes, one for each row of a
// table with its id, or for each block of a dense parameter with its place. So it depends on no cut and no
// order, and a changed row changes one term. It detects damage and difference, not forgery.
struct Digest {
  std::uint64_t sum = 0;
  Index rows = 0;  // Of a table.

  bool operator==(const Digest&) const = default;
  void operator+=(Digest more) {
    sum += more.sum;
    rows += more.rows;
  }

  void add_row(Index id, const float* row, Index cols);
  void remove_row(Index id, const float* row, Index cols);
  void add_rows(Ids ids, ConstMatrix values);
  // `first` is the first element of a block.
  void add_elements(Index first, std::span<const float> values);
};
using Digests = std::map<std::string, Digest>;  // By parameter.

// Of a whole model, as 16 hexadecimal digits.
std::string digest_of(const Digests& digests);

}  // namespace congru
