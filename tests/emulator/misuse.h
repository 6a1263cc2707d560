#pragma once

#include <fmt/format.h>

#include <string>

namespace congru::emulator {

// Prints the message with the call or the work that broke the rule, and aborts. A status could be ignored,
// or be taken for a refusal that the program is meant to survive.
[[noreturn]] void misuse(const std::string& message);

template <class... Arguments>
void require(bool holds, fmt::format_string<Arguments...> otherwise, Arguments&&... arguments) {
  if (!holds) misuse(fmt::format(otherwise, std::forward<Arguments>(arguments)...));
}

}  // namespace congru::emulator
