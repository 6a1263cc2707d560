#pragma once

#include <vector>

#include "job/job.h"

namespace congru {

// What choosing keys needs to know of training data that is separate examples.
struct ExampleCensus {
  struct Side {
    Index tokens = 0;  // Without <eos>.
    Index bytes = 0;
    Index distinct = 0;
    Index repeated = 0;        // Different tokens that occur twice or more.
    Index characters = 0;      // Different ones.
    Index with_dotless_i = 0;  // Tokens that have the Turkish letter.
  };

  Index examples = 0;
  Index usual_length = 0;  // The length that 98% of the examples do not exceed.
  Index spare = 0;         // How many of a twentieth can be held out without losing a label or an item.
  Side inputs;
  Side targets;
  std::vector<Index> label_counts;  // With those of model.from.
  std::vector<Index> lengths;       // Of each example.
};

ExampleCensus take_example_census(Job job);

}  // namespace congru
