#pragma once

#include "data/text/vocabulary.h"

// A column of whole numbers is written as 7.0 once pandas has found an empty cell in it.

namespace congru {

inline std::string_view without_decimals(std::string_view id) {
  const bool is_whole =
      id.size() > 2 && id.ends_with(".0") && id.find_first_not_of("-0123456789") == id.size() - 2;
  return is_whole ? id.substr(0, id.size() - 2) : id;
}

// In either spelling.
inline TokenId find_item(const Vocabulary& items, std::string_view id) {
  if (const TokenId found = items.find(id); found != kUnknown) return found;
  const std::string other =
      without_decimals(id) == id ? std::string(id) + ".0" : std::string(without_decimals(id));
  return without_decimals(other) == without_decimals(id) ? items.find(other) : kUnknown;
}

}  // namespace congru
