// Launches kernels, and checks their every access to memory.

#include "tests/emulator/kernels.h"

#include <link.h>

#include <boost/core/demangle.hpp>
#include <cstring>

#include "tests/emulator/block_runner.h"
#include "tests/emulator/machine.h"

namespace congru::emulator {
namespace {

// Bytes of the host's memory.
struct Region {
  std::uintptr_t first = 0;
  std::size_t size = 0;

  bool holds(std::uintptr_t address, std::size_t count) const {
    return address >= first && address + count <= first + size;
  }
};

// An allocation that one of a kernel's arguments points into.
struct Given {
  const Allocation* allocation;
  Region contents;
  std::size_t bytes_accessed = 0;
};

struct RunningKernel {
  BlockRunner& runner;
  dim3 grid_size;
  dim3 block_size;
  Region library;  // Which has the kernel's constants and its shared memory.
  std::vector<Given> given;
  uint3 block_index{};
};

RunningKernel*& running_kernel() {
  // NOLINTNEXTLINE(*-non-const-global-variables): NVIDIA's interfaces keep their state in the process.
  __attribute__((tls_model("initial-exec"))) thread_local RunningKernel* kernel = nullptr;
  return kernel;
}

RunningKernel& kernel_of_this_thread() {
  if (running_kernel() == nullptr) misuse("the host ran code that is for a kernel");
  return *running_kernel();
}

Region library_around(std::uintptr_t address) {
  Region found{address};
  ::dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t /*size*/, void* result) {
        Region loaded{library->dlpi_addr};
        for (const auto& segment : std::span(library->dlpi_phdr, library->dlpi_phnum))
          loaded.size = std::max<std::size_t>(loaded.size, segment.p_vaddr + segment.p_memsz);
        Region& wanted = *static_cast<Region*>(result);
        if (!loaded.holds(wanted.first, 1)) return 0;
        wanted = loaded;
        return 1;
      },
      &found);
  return found;
}

// Makes each argument that points into this GPU's memory point to the contents. Any other pointer stays as it
// is, and is reported if the kernel uses it.
std::vector<Given> translate_pointers(std::span<std::byte> arguments) {
  std::vector<Given> given;
  for (std::size_t at = 0; at + sizeof(void*) <= arguments.size(); at += sizeof(void*)) {
    std::uintptr_t word = 0;
    std::memcpy(&word, &arguments[at], sizeof word);
    const Allocation* const allocation = machine().memory.find(machine().running.gpu, word, 0);
    if (allocation == nullptr) continue;
    given.push_back({allocation, {address_of(allocation->contents.get()), allocation->size}});
    word = word - allocation->address + given.back().contents.first;
    std::memcpy(&arguments[at], &word, sizeof word);
  }
  return given;
}

void run_grid(dim3 grid, dim3 block, const Kernel& kernel) {
  // NOLINTNEXTLINE(*-non-const-global-variables): NVIDIA's interfaces keep their state in the process.
  static auto* const runner = new BlockRunner;
  std::vector<std::byte> arguments = kernel.arguments;
  RunningKernel running{*runner, grid, block,
                        library_around(reinterpret_cast<std::uintptr_t>(kernel.function)),
                        translate_pointers(arguments)};
  const std::function<void()> body = [&] { kernel.invoke(kernel.function, arguments.data()); };
  const std::int64_t blocks = std::int64_t{grid.x} * grid.y * grid.z;
  const bool descending = seeded_bits({blocks}) % 2 == 1;
  running_kernel() = &running;
  for (std::int64_t turn = 0; turn < blocks; ++turn) {
    const std::int64_t number = descending ? blocks - 1 - turn : turn;
    running.block_index = {static_cast<unsigned>(number % grid.x),
                           static_cast<unsigned>(number / grid.x % grid.y),
                           static_cast<unsigned>(number / grid.x / grid.y)};
    runner->run(block, seeded_bits({blocks, number}), body);
  }
  running_kernel() = nullptr;
  const std::shared_ptr<TraceEntry>& trace = machine().running.work->trace;
  for (const Given& one : running.given) {
    if (trace && one.bytes_accessed > 0)
      trace->bytes[{one.allocation->address, one.allocation->size}] += one.bytes_accessed;
  }
}

[[noreturn]] void report_access(const RunningKernel& kernel, std::uintptr_t address, std::size_t size) {
  constexpr std::size_t kNear = 4096;
  for (const Given& one : kernel.given) {
    if (address - one.contents.first < one.contents.size + kNear)
      address = address - one.contents.first + one.allocation->address;
  }
  misuse(fmt::format("thread ({}, {}) of block {} uses {}", thread_index().x, thread_index().y,
                     kernel.block_index.x, machine().memory.describe(address, size)));
}

}  // namespace

cudaError_t launch(const cudaLaunchConfig_t& config, Kernel kernel) {
  const Call call("cudaLaunchKernelEx");
  const dim3 grid = config.gridDim;
  const dim3 block = config.blockDim;
  const std::uint64_t threads = std::uint64_t{block.x} * block.y * block.z;
  require(threads >= 1 && threads <= 1024 && block.z <= 64,
          "a block of {} x {} x {} threads is beyond the limits", block.x, block.y, block.z);
  require(std::min({grid.x, grid.y, grid.z}) >= 1 && grid.x < 1U << 31U && std::max(grid.y, grid.z) <= 65535,
          "a grid of {} x {} x {} blocks is beyond the limits", grid.x, grid.y, grid.z);
  require(kernel.arguments.size() <= 4096, "{} bytes of arguments are beyond the limits",
          kernel.arguments.size());
  require(config.dynamicSmemBytes == 0 && config.numAttrs == 0,
          "dynamic shared memory and launch attributes are not emulated");
  Stream& stream = *machine().own_stream(config.stream);
  std::string name = "the kernel " + boost::core::demangle(kernel.signature->name());
  machine().enqueue(stream,
                    {std::move(name), [=, kernel = std::move(kernel)] { run_grid(grid, block, kernel); }});
  return machine().gpus[stream.gpu].failure;
}

uint3 thread_index() { return kernel_of_this_thread().runner.thread_index(); }
uint3 block_index() { return kernel_of_this_thread().block_index; }
uint3 block_size() { return kernel_of_this_thread().block_size; }
uint3 grid_size() { return kernel_of_this_thread().grid_size; }
void block_barrier() { kernel_of_this_thread().runner.barrier(); }

std::uint64_t warp_exchange(unsigned members, std::uint64_t value, int lane_mask) {
  return kernel_of_this_thread().runner.exchange(members, value, lane_mask);
}

void check_access(std::uintptr_t address, std::size_t size) {
  RunningKernel* const kernel = running_kernel();
  if (kernel == nullptr || kernel->runner.is_on_own_stack(address)) return;
  for (Given& one : kernel->given) {
    if (!one.contents.holds(address, size)) continue;
    one.bytes_accessed += size;
    return;
  }
  if (!kernel->library.holds(address, size)) report_access(*kernel, address, size);
}

}  // namespace congru::emulator
