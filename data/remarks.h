#pragma once

#include <string>
#include <vector>

namespace congru {

// What a person should hear about their data.
struct Remarks {
  std::vector<std::string> notes;
  std::vector<std::string> warnings;
  bool header_is_data = false;  // One of the warnings is that a table's first row looks like the others.
};

}  // namespace congru
