#pragma once

#include <arrow/array.h>

#include <span>

#include "base/index.h"
#include "data/tables/times.h"

namespace congru {

// One plain value. A null has no array.
struct ArrowValue {
  const arrow::Array* array = nullptr;
  Index at = 0;
};

// Adds what lies at the end of `children`, below that row. It returns whether the way led through a list.
bool find_values(const arrow::Array& array, Index at, std::span<const int> children,
                 std::vector<ArrowValue>& found);

// As a CSV file would have it. Bytes that are no text are in hexadecimal.
void append_text(ArrowValue value, std::string& text);
std::optional<SpeltTime> time_of(ArrowValue value);

}  // namespace congru
