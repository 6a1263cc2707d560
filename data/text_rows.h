#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "data/remarks.h"
#include "job/job.h"
#include "job/slice.h"

namespace congru {

// A text of a file, which is valid during a visit.
struct PlacedText {
  std::string_view text;
  std::string_view file;
  Index line = 0;
};

const std::vector<std::string>& files_of(const DataSpec& data, Split split);

// Visits each text and label of a split, or each source and target, whether
// those are in tables or in parallel files. Broken input is a UsageError.
using VisitRow = std::function<void(const PlacedText& input, const PlacedText& target)>;
void read_text_rows(const DataSpec& data, Split split, Remarks& remarks, const VisitRow& visit);

}  // namespace congru
