#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/index.h"

namespace congru {

struct JsonField {
  std::string name;  // That of a field inside another is "outer.inner".
  std::string text;  // A number is as it is spelt, and null is empty.
  bool is_list = false;
};

bool is_json_object(std::string_view line);
// One line of JSON Lines. Anything but one object is a UsageError.
std::vector<JsonField> parse_json_row(std::string_view line, const std::string& file, Index number);

}  // namespace congru
