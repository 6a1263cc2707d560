#include "base/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <system_error>
#include <thread>

#include "base/error.h"
#include "base/stopwatch.h"

namespace congru {

namespace {

void inherit_environment(Command& command) {
  const std::vector<std::string> own = command.environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view name(*entry, std::strcspn(*entry, "=") + 1);
    if (std::ranges::none_of(own, [&](const std::string& set) { return set.starts_with(name); }) &&
        std::ranges::none_of(command.not_inherited,
                             [&](const std::string& start) { return name.starts_with(start); }))
      command.environment.emplace_back(*entry);
  }
}

}  // namespace

std::vector<char*> pointers_to(std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  for (std::string& text : texts) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

Process::Process(Command command) : own_group_(command.own_group) {
  // In memory, since it may hold the job's secret.
  const int input = ::memfd_create("input", MFD_CLOEXEC);
  int error =
      ::pwrite(input, command.input.data(), command.input.size(), 0) == std::ssize(command.input) ? 0 : errno;
  inherit_environment(command);

  constexpr int kAppend = O_WRONLY | O_CREAT | O_APPEND;
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, input, STDIN_FILENO);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, command.output.c_str(), kAppend, 0666);
  posix_spawn_file_actions_addopen(&files, STDERR_FILENO, command.errors.c_str(), kAppend, 0666);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  // A session of its own also has no terminal to ask for a password on.
  posix_spawnattr_setflags(&attributes, own_group_ ? POSIX_SPAWN_SETSID : 0);
  if (error == 0) {
    error = posix_spawnp(&pid_, command.arguments.front().c_str(), &files, &attributes,
                         pointers_to(command.arguments).data(), pointers_to(command.environment).data());
  }
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  ::close(input);
  if (error != 0)
    throw Error("cannot start {}: {}", command.arguments.front(), std::generic_category().message(error));
}

Process::~Process() {
  constexpr double kDyingSeconds = 2;
  kill();
  wait(kDyingSeconds);
}

void Process::kill() { signal(SIGKILL); }

void Process::signal(int number) {
  if (!status()) ::kill(own_group_ ? -pid_ : pid_, number);
}

std::optional<int> Process::status() {
  if (status_) return status_;
  int status = 0;
  const pid_t ended = TEMP_FAILURE_RETRY(::waitpid(pid_, &status, WNOHANG));
  if (ended != 0) status_ = ended > 0 ? status : kUnknownStatus;
  return status_;
}

std::optional<int> Process::wait(double seconds) {
  for (const Stopwatch watch; !status() && watch.seconds() < seconds;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return status_;
}

std::string describe_end(int status) {
  if (status == kUnknownStatus) return "it ended, but the system kept no record of how";
  if (!WIFSIGNALED(status)) return fmt::format("it exited with status {}", WEXITSTATUS(status));
  return fmt::format("it was killed by signal {} ({})", WTERMSIG(status), ::strsignal(WTERMSIG(status)));
}

void fail_at_exit() {
  std::atexit([] {
    std::fflush(nullptr);
    std::_Exit(1);
  });
}

Path own_program() { return std::filesystem::read_symlink("/proc/self/exe"); }

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace congru
