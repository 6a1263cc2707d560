#pragma once

#include <string>

#include "tests/support/program.h"

namespace congru::test {

inline auto example_kinds() { return testing::Values("classifier", "recommender", "translator", "reader"); }

// A TSV table with a rule to learn. A text's label is its one colour; a session's next item is three more
// than its last, of 30; a target is its source in capitals; a question asks for the passage's colour or for
// its animal.
std::string sample_table(const std::string& kind, Index examples, unsigned seed = 1);

// Writes a small job with its three tables, and returns its path. It has dropout, clipping, three slices, and
// 9 steps an epoch, of which one has a single example.
std::string write_kind_job(const Sandbox& sandbox, const std::string& kind);

}  // namespace congru::test
