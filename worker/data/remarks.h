#pragma once

#include <string>
#include <vector>

namespace congru {

// What a person should hear about their data.
struct Remarks {
  std::vector<std::string> notes;
  std::vector<std::string> warnings;
};

}  // namespace congru
