#pragma once

#include "ops/matrix.h"

namespace congru {

// One replica's share of each slice's lanes. It may be empty.
struct Portion {
  Index replica = 0;
  Index replicas = 1;

  Range of(Range lanes) const {
    const Range own = share(lanes.count, replicas, replica);
    return {lanes.first + own.first, own.count};
  }
};

}  // namespace congru
