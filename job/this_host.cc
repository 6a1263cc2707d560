#include "job/this_host.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>

#include "ops/devices.h"

namespace congru {

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  ::gethostname(name.data(), HOST_NAME_MAX);
  return name.data();
}

Host this_host(DeviceChoice device) {
  const Cpu cpu = find_cpu();
  const GpuSurvey survey = device == DeviceChoice::kCpu ? GpuSurvey{} : find_gpus();
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  return {.name = host_name(),
          .cores = cpu.cores,
          .memory_bytes = cpu.memory_bytes,
          .gpus = survey.gpus,
          .nvlink = survey.nvlink,
          .cudnn = survey.cudnn,
          .why_no_gpu = survey.why_none,
          .instruction_set = cpu.instruction_set,
          .open_files = static_cast<Index>(std::min<rlim_t>(files.rlim_cur, INT_MAX)),
          .cpu_bfloat16 = cpu.bfloat16};
}

}  // namespace congru
