#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "ops/file.h"

namespace congru {

// A child process, which is killed and reaped when this goes.
class Process {
 public:
  // `arguments` begins with the program's path. Its output is appended to the two files.
  Process(std::vector<std::string> arguments, const Path& output, const Path& errors,
          const Path& input = "/dev/null");
  Process(const Process&) = delete;
  ~Process();

  pid_t pid() const { return pid_; }
  // As waitpid gives it, once the process has ended. It does not wait.
  std::optional<int> status();
  // Waits this long at most.
  std::optional<int> wait(double seconds);

 private:
  pid_t pid_ = 0;
  std::optional<int> status_;
};

// Such as "it was killed by signal 9 (Killed)".
std::string describe_end(int status);

}  // namespace congru
