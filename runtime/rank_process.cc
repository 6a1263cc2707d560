#include "runtime/rank_process.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <numeric>
#include <sstream>
#include <system_error>

#include "base/error.h"
#include "base/process.h"
#include "comm/messages/codec.h"

namespace congru {
namespace {

// It names a file, since the Assignment holds the job's secret.
constexpr const char* kAssignmentVariable = "CONGRU_ASSIGNMENT";

void set_variable(const char* name, const auto& value, bool overwrite = true) {
  ::setenv(name, fmt::format("{}", value).c_str(), overwrite ? 1 : 0);
}

// The plan's ordinals count the GPUs that the agent sees, which a user or Slurm may have listed already, by
// number or by UUID.
void show_only(const std::vector<Index>& gpus) {
  constexpr const char* kVariable = "CUDA_VISIBLE_DEVICES";
  std::vector<std::string> listed;
  std::istringstream entries(environment(kVariable));
  for (std::string entry; std::getline(entries >> std::ws, entry, ',');) listed.push_back(entry);
  std::vector<std::string> shown;
  for (const Index gpu : gpus) shown.push_back(listed.empty() ? std::to_string(gpu) : listed.at(gpu));
  set_variable(kVariable, fmt::to_string(fmt::join(shown, ",")));
}

// As torchrun sets them.
void set_pytorch_variables(Index rank, const RankSetup& setup) {
  set_variable("RANK", rank);
  set_variable("WORLD_SIZE", setup.workers);
  set_variable("LOCAL_RANK", setup.local_rank);
  set_variable("LOCAL_WORLD_SIZE", setup.local_workers);
  set_variable("MASTER_ADDR", setup.meeting_point.address);
  set_variable("MASTER_PORT", setup.meeting_point.port);
}

}  // namespace

std::vector<int> own_gpus(const RankSetup& setup) {
  std::vector<int> ordinals(setup.gpus.size());
  std::iota(ordinals.begin(), ordinals.end(), 0);
  return ordinals;
}

void become_rank(Index rank, const RankSetup& setup, std::vector<std::string> command) {
  if (command.empty())
    throw Error("this host's agent has no program to run; add -- PROGRAM to its `congru join`");
  if (::chdir(setup.working_folder.c_str()) != 0)
    throw Error("this host has no folder {}; start `congru run` in one that all hosts have",
                setup.working_folder);
  // Above the descriptors that a shell's redirections use.
  constexpr int kLowestDescriptor = 100;
  set_variable(kAssignmentVariable,
               fmt::format("/proc/{}/fd/{}", ::getpid(), ::fcntl(STDIN_FILENO, F_DUPFD, kLowestDescriptor)));
  ::dup2(File::open("/dev/null").descriptor(), STDIN_FILENO);
  set_variable("CONGRU_RANK", rank);
  set_variable("CONGRU_WORKERS", setup.workers);
  set_variable("CONGRU_GPUS", fmt::to_string(fmt::join(own_gpus(setup), ",")));
  if (setup.visible_gpus) show_only(*setup.visible_gpus);
  set_pytorch_variables(rank, setup);
  // cuBLAS repeats its bits only with this, and reads it once. PyTorch accepts no smaller count of this size.
  set_variable("CUBLAS_WORKSPACE_CONFIG", ":4096:8", false);
  set_variable("OMP_NUM_THREADS", setup.threads, false);
  // Every step makes and frees the same messages, and returning their memory would cost page faults.
  set_variable("MALLOC_MMAP_THRESHOLD_", 32 << 20, false);
  set_variable("MALLOC_TRIM_THRESHOLD_", 256 << 20, false);

  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
  ::execvp(command.front().c_str(), pointers_to(command).data());
  throw Error("cannot start {}: {}", command.front(), std::generic_category().message(errno));
}

std::optional<Envelope> take_rank_assignment() {
  const std::string path = environment(kAssignmentVariable);
  if (path.empty()) return std::nullopt;
  const std::string assignment = read_file(path);
  if (assignment.empty())
    throw UsageError(
        "under `congru run`, a rank may make one Store only; keep the first, and declare all parameters "
        "in it");
  // The environment cannot note that it is taken, since the program's other threads may be reading that.
  std::filesystem::resize_file(path, 0);
  return decode({assignment});
}

}  // namespace congru
