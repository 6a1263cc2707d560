#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "base/file.h"

namespace congru {

struct Command {
  std::vector<std::string> arguments;  // The first is the program, which is looked for in PATH.
  Path output;                         // Appended to.
  Path errors = output;
  std::string input;
  std::vector<std::string> environment;    // "NAME=value", on top of this process's.
  bool own_group = false;                  // Out of reach of signals to this process's group.
  std::vector<std::string> not_inherited;  // How the names of the variables begin that it does not get.
};

// For a child that was reaped elsewhere, as happens where SIGCHLD is ignored. It is no exit, and so no
// success.
constexpr int kUnknownStatus = -1;

// A child process, which is killed when this goes, and reaped unless it is stuck in the kernel.
class Process {
 public:
  explicit Process(Command command);
  Process(const Process&) = delete;
  ~Process();

  pid_t pid() const { return pid_; }
  // It does not wait.
  void kill();
  void signal(int number);
  // As waitpid gives it, or kUnknownStatus, once the process has ended. It does not wait.
  std::optional<int> status();
  // Waits this long at most.
  std::optional<int> wait(double seconds);

 private:
  pid_t pid_ = 0;
  bool own_group_;
  std::optional<int> status_;
};

// Such as "it was killed by signal 9 (Killed)".
std::string describe_end(int status);

// As exec wants them.
std::vector<char*> pointers_to(std::vector<std::string>& texts);

// For a failure that can no longer be thrown: the process's exit status is going to be 1.
void fail_at_exit();

Path own_program();
// The variable's value, or an empty text.
std::string environment(const char* name);

}  // namespace congru
