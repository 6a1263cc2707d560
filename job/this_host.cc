#include "job/this_host.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>

#include "base/file.h"
#include "ops/devices.h"

namespace congru {
namespace {

// The folder is made only when a server needs it.
void look_at_spill_folder(Path folder, Host& host) {
  std::error_code error;
  while (!std::filesystem::exists(folder, error) && folder.has_relative_path()) folder = folder.parent_path();
  if (!std::filesystem::is_directory(folder, error)) {
    host.spill_problem = folder.string() + " is not a folder";
  } else if (::access(folder.c_str(), W_OK | X_OK) != 0) {
    host.spill_problem = "it may not write in " + folder.string();
  } else {
    host.spill_bytes = free_bytes_in(folder);
  }
}

}  // namespace

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  ::gethostname(name.data(), HOST_NAME_MAX);
  return name.data();
}

Host this_host(DeviceChoice device, const std::string& spill_folder) {
  const Cpu cpu = find_cpu();
  const GpuSurvey survey = device == DeviceChoice::kCpu ? GpuSurvey{} : find_gpus();
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  Host host{.name = host_name(),
            .cores = cpu.cores,
            .memory_bytes = cpu.memory_bytes,
            .gpus = survey.gpus,
            .nvlink = survey.nvlink,
            .cudnn = survey.cudnn,
            .why_no_gpu = survey.why_none,
            .instruction_set = cpu.instruction_set,
            .open_files = static_cast<Index>(std::min<rlim_t>(files.rlim_cur, INT_MAX)),
            .cpu_bfloat16 = cpu.bfloat16};
  if (!spill_folder.empty()) look_at_spill_folder(spill_folder, host);
  return host;
}

}  // namespace congru
