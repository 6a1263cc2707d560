#include "ops/devices.h"

#include <dlfcn.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "base/host_limits.h"
#include "base/process.h"
#include "ops/capabilities.h"
#include "ops/cpu/cpu_device.h"

namespace congru {
namespace {

// Empty if the build has the module.
constexpr const char* kWhyNoCuda = CONGRU_WHY_NO_CUDA;
constexpr const char* kModule = "libcongru_cuda.so";
constexpr const char* kNoDriver = "no NVIDIA driver is installed (libcuda.so.1 is not found)";

bool has_driver() { return ::dlopen("libcuda.so.1", RTLD_LAZY) != nullptr; }

// The module stays loaded: the devices that it makes, and the errors that they throw, point into it.
const CudaModule& load_cuda_module() {
  if (*kWhyNoCuda != '\0') throw PlacementError("this congru was built without CUDA ({})", kWhyNoCuda);
  // The run path of the program or library that this is in leads to it, wherever both are moved.
  void* const library = ::dlopen(kModule, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    throw PlacementError(
        "the CUDA module does not load ({}); put the library that it names on LD_LIBRARY_PATH", ::dlerror());
  }
  void* const entry = ::dlsym(library, kCudaModuleEntry);
  if (entry == nullptr) throw PlacementError("{} is from another build of Congru", kModule);
  return *reinterpret_cast<const CudaModule* (*)()>(entry)();
}

std::optional<cpu::Bfloat16Kernels> bfloat16_kernels() {
  return environment("CONGRU_EMULATE_BF16") == "1" ? cpu::emulated_bfloat16_kernels()
                                                   : cpu::native_bfloat16_kernels();
}

}  // namespace

Cpu find_cpu() {
  cpu_set_t allowed;
  const Index cores = ::sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed)
                                                                            : ::sysconf(_SC_NPROCESSORS_ONLN);
  const Index memory = ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE);
  const std::optional<cpu::Bfloat16Kernels> bfloat16 = bfloat16_kernels();
  const GroupLimits limits = control_group_limits("/");
  return {std::min(cores, limits.cores.value_or(cores)),
          std::min(memory, limits.memory_bytes.value_or(memory)), cpu::best_kernels().instruction_set,
          bfloat16 ? bfloat16->instructions : ""};
}

GpuSurvey find_gpus() {
  if (*kWhyNoCuda == '\0' && !has_driver()) return {.why_none = kNoDriver};
  return find_gpus_and_libraries();
}

GpuSurvey find_gpus_and_libraries() {
  try {
    GpuSurvey survey = load_cuda_module().survey();
    if (!has_driver()) survey.why_none = kNoDriver;
    return survey;
  } catch (const PlacementError& error) {
    return {.why_none = error.what()};
  }
}

std::unique_ptr<Device> open_cpu(int threads, Duty duty, Precision precision) {
  if (precision == Precision::kFp32) return std::make_unique<cpu::CpuDevice>(threads, duty);
  const std::optional<cpu::Bfloat16Kernels> product =
      precision == Precision::kBf16 ? bfloat16_kernels() : std::nullopt;
  if (!product) throw PlacementError("this processor does not multiply {}", name_of(precision));
  return std::make_unique<cpu::CpuDevice>(threads, duty, cpu::with_bfloat16(cpu::best_kernels(), *product));
}

std::unique_ptr<Device> open_gpu(Index ordinal, Precision precision) {
  const GpuSurvey survey = find_gpus();
  if (ordinal < 0 || ordinal >= std::ssize(survey.gpus)) {
    throw PlacementError(
        "there is no cuda:{}: {}", ordinal,
        survey.gpus.empty() ? survey.why_none : fmt::format("the last is cuda:{}", survey.gpus.size() - 1));
  }
  return load_cuda_module().open(static_cast<int>(ordinal), precision);
}

// cuDNN's GRU runs cuBLAS on streams of its own, which otherwise compete for workspaces of different sizes.
void set_gpu_environment() { ::setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:2", 0); }

void follow_stream(Device& gpu, void* stream) { load_cuda_module().follow(gpu, stream); }

Index resident_gru_teams(Device& gpu, Index hidden) { return load_cuda_module().resident_teams(gpu, hidden); }

std::string new_gpu_group() { return load_cuda_module().new_group(); }

std::unique_ptr<Collective> join_gpu_group(Device& gpu, const Seat& seat) {
  return load_cuda_module().join(gpu, seat);
}

}  // namespace congru
