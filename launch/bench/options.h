#pragma once

#include <string>
#include <vector>

#include "ops/matrix.h"

namespace congru {

struct BenchOptions {
  // Every combination is measured. An empty list leaves the count to the job.
  std::vector<Index> workers;
  std::vector<Index> replicas;
  std::vector<Index> servers;
  Index steps = 25;  // Timed, after a warm-up.
  std::string out;
  bool json = false;

  Index words = 100'000;  // Of the built-in job.

  // For the store.
  Index mebibytes = 64;
  Index rows = 4096;
  Index width = 128;
  Index table_rows = 1'000'000;
  Index link_mebibytes = 8;
};

}  // namespace congru
