#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/file.h"
#include "base/wording.h"

namespace congru {

// Standard error, with one status line that is redrawn in place if it is a terminal.
class Console {
 public:
  Console();
  Console(const Console&) = delete;
  ~Console();

  // From now on, lines go to this file too.
  void copy_to(const Path& log);
  void say(std::string_view line);
  void warn(std::string_view line) { say("warning: " + std::string(line)); }

  // The terminal's width in columns, or nothing if standard error is not a terminal.
  std::optional<Index> width() const;
  void show_status(std::string_view status);

 private:
  void clear_status();

  bool terminal_;
  bool status_shown_ = false;
  std::optional<File> log_;
};

// One line of results on standard output, at once. Failing to write it is an Error.
void print_result(std::string_view line);

}  // namespace congru
