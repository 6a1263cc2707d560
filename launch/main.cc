#include <sys/resource.h>

#include <csignal>
#include <cstdio>
#include <new>

#include "base/error.h"
#include "launch/command_line.h"

namespace {

int fail(const char* message, int status) {
  std::fprintf(stderr, "error: %s\n", message);
  return status;
}

// A large cluster has more connections, and a checkpoint more files, than the usual soft limit of 1,024.
void allow_many_open_files() {
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &files);
}

}  // namespace

int main(int argc, char** argv) {
  allow_many_open_files();
  // If the parent has left it ignored, the exit status of every child would be lost.
  std::signal(SIGCHLD, SIG_DFL);
  try {
    return congru::run_command_line(argc, argv);
  } catch (const congru::UsageError& error) {
    return fail(error.what(), 2);
  } catch (const congru::PlacementError& error) {
    return fail(error.what(), 3);
  } catch (const std::bad_alloc& error) {
    return fail(congru::explain(error, false).c_str(), 1);
  } catch (const std::exception& error) {
    return fail(error.what(), 1);
  }
}
