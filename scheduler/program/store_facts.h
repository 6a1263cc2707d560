#pragma once

#include "scheduler/program/store_record.h"
#include "scheduler/program/update_counts.h"

namespace congru {

// What the scheduler knows of a program's store, beyond its steps.
struct StoreFacts {
  Declare declared;  // By rank 0.
  StoreContents contents;
  double rate = 0;
  Index slices = 0;      // Of the latest loop.
  std::string settings;  // The program's, as of the latest loop or load.
  UpdateCounts update_counts;
};

}  // namespace congru
