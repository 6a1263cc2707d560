#pragma once

#include <fmt/format.h>

#include <memory>
#include <new>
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

// It has no advice, which depends on the kind of job.
class OutOfMemory : public std::bad_alloc {
 public:
  explicit OutOfMemory(const std::string& need)
      : message_(std::make_shared<std::string>("out of memory: " + need)) {}
  const char* what() const noexcept override { return message_->c_str(); }

 private:
  std::shared_ptr<const std::string> message_;  // So that copying cannot throw.
};

// What to tell the user of a failed allocation.
inline std::string explain(const std::bad_alloc& error, bool is_users_program) {
  return fmt::format(
      "{}; {}", dynamic_cast<const OutOfMemory*>(&error) != nullptr ? error.what() : "out of memory",
      is_users_program ? "give tables for any id a max_rows, declare smaller parameters, or run the "
                         "program with `congru run` and servers on more hosts"
                       : "lower train.batch, train.length or the model's widths, and use another --out");
}

// For what only a bug in Congru can break. It throws, so that the user gets a message and not an abort.
inline void expect(bool holds, const char* what) {
  if (!holds) throw std::logic_error(fmt::format("internal error: expected {}", what));
}

}  // namespace congru
