#include "runtime/descendants.h"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "base/process.h"
#include "comm/net/secret.h"

namespace congru {
namespace {

constexpr const char* kMarkVariable = "CONGRU_RANK_MARK";

bool has_mark(const Path& process, const std::string& mark) {
  std::ifstream variables(process / "environ");
  for (std::string variable; std::getline(variables, variable, '\0');) {
    if (variable == mark) return true;
  }
  return false;
}

}  // namespace

std::string new_mark() { return fmt::format("{}={:016x}", kMarkVariable, random_id()); }

void kill_marked(const std::string& mark) {
  // One may fork while the others are being killed.
  constexpr int kMostRounds = 10;
  bool found = true;
  for (int round = 0; round < kMostRounds && std::exchange(found, false); ++round) {
    std::error_code ignored;
    for (const Path& process : std::filesystem::directory_iterator("/proc", ignored)) {
      const pid_t pid = std::atoi(process.filename().c_str());
      if (pid > 0 && pid != ::getpid() && has_mark(process, mark)) found |= ::kill(pid, SIGKILL) == 0;
    }
  }
}

void kill_marked_after(pid_t agent) {
  // It forks twice, since the program must not find a child that it never started.
  if (const pid_t child = ::fork(); child != 0) return void(child > 0 && ::waitpid(child, nullptr, 0));
  if (::fork() != 0) std::_Exit(0);
  ::setsid();
  ::closefrom(0);
  // The folder of a process that has died is there until it is reaped, but it has no program any more.
  const Path program = fmt::format("/proc/{}/exe", agent);
  for (std::error_code gone; gone != std::errc::no_such_file_or_directory;
       std::this_thread::sleep_for(std::chrono::milliseconds(200)))
    std::ignore = std::filesystem::read_symlink(program, gone);
  kill_marked(fmt::format("{}={}", kMarkVariable, environment(kMarkVariable)));
  std::_Exit(0);
}

}  // namespace congru
