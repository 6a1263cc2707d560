#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <utility>

namespace congru {

// The run failed. Like its subclasses, it says what was found, what was wanted and what to do.
class Error : public std::runtime_error {
 public:
  template <class... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// Bad usage, job or data.
class UsageError : public Error {
 public:
  using Error::Error;
};

// The job cannot run on these devices.
class PlacementError : public Error {
 public:
  using Error::Error;
};

// For what only a bug in Congru can break. It throws, so that the user gets a message and not an abort.
inline void expect(bool holds, const char* what) {
  if (!holds) throw std::logic_error(fmt::format("internal error: expected {}", what));
}

}  // namespace congru
