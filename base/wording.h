#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/index.h"

// Numbers and lists as messages say them.

namespace congru {

std::string with_separators(Index number);
// "1 worker", "12,345 tokens".
std::string counted(Index count, std::string_view noun);
// "1 second", "0.5 seconds".
std::string in_seconds(double seconds);
// "512 MiB", "1.50 GiB".
std::string in_units(Index bytes);
// "a", "a and b", "a, b and c", or the first few "and 9 more".
std::string listed(const std::vector<std::string>& items);

std::string replaced(const std::string& text, char letter, std::string_view with);

using Cells = std::vector<std::vector<std::string>>;
// Rows of equal length, in columns.
std::string aligned(const Cells& rows);

}  // namespace congru
