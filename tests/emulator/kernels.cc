// Launches kernels, and checks their every access to memory.

#include "tests/emulator/kernels.h"

#include <link.h>

#include <boost/core/demangle.hpp>
#include <cstring>
#include <set>

#include "tests/emulator/block_runner.h"
#include "tests/emulator/cluster.h"
#include "tests/emulator/machine.h"
#include "tests/emulator/occupancy.h"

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
  Region staged;   // Its arguments, if they are in the GPU's memory.
  std::vector<Given> given;
  Cluster cluster;
  uint3 block_index{};  // Of the cluster's first.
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

// Makes the kernel read a copy of its staged arguments, whose pointers can be translated.
std::vector<std::byte> take_staged(const Kernel& kernel, std::span<std::byte> arguments) {
  const void* address = nullptr;
  if (kernel.staged.bytes == 0) return {};
  std::memcpy(&address, arguments.data(), sizeof address);
  require(address_of(address) % 16 == 0, "the staged arguments are misaligned");
  const std::span<std::byte> staged = machine().contents(address, kernel.staged.bytes, "the arguments");
  std::vector<std::byte> copy(staged.begin(), staged.end());
  kernel.staged.clear_padding(copy);
  address = copy.data();
  std::memcpy(arguments.data(), &address, sizeof address);
  return copy;
}

void run_grid(dim3 grid, unsigned cluster, dim3 block, const Kernel& kernel) {
  // NOLINTNEXTLINE(*-non-const-global-variables): NVIDIA's interfaces keep their state in the process.
  static auto* const runner = new BlockRunner;
  std::vector<std::byte> arguments = kernel.arguments;
  std::vector<std::byte> staged = take_staged(kernel, arguments);
  RunningKernel running{*runner,
                        grid,
                        block,
                        library_around(reinterpret_cast<std::uintptr_t>(kernel.function)),
                        {address_of(staged.data()), staged.size()},
                        translate_pointers(staged.empty() ? arguments : staged),
                        Cluster(*runner, cluster)};
  const std::function<void()> body = [&] { kernel.invoke(kernel.function, arguments.data()); };
  const std::int64_t blocks = std::int64_t{grid.x} * grid.y * grid.z;
  const bool descending = seeded_bits({blocks}) % 2 == 1;
  running_kernel() = &running;
  for (std::int64_t turn = 0; turn < blocks; turn += cluster) {
    const std::int64_t number = descending ? blocks - cluster - turn : turn;
    running.block_index = {static_cast<unsigned>(number % grid.x),
                           static_cast<unsigned>(number / grid.x % grid.y),
                           static_cast<unsigned>(number / grid.x / grid.y)};
    running.cluster.reset();
    runner->run(cluster, block, seeded_bits({blocks, number}), body);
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
                     block_index().x, machine().memory.describe(address, size)));
}

// The kernels that may have more than 8 blocks in a cluster, with their GPUs.
std::set<std::pair<int, const void*>>& allowed_large_clusters() {
  // NOLINTNEXTLINE(*-non-const-global-variables): NVIDIA's interfaces keep their state in the process.
  static auto* const kernels = new std::set<std::pair<int, const void*>>;
  return *kernels;
}

// The blocks in each cluster of that launch.
unsigned cluster_size(const cudaLaunchConfig_t& config, const void* function) {
  if (config.numAttrs == 0) return 1;
  require(config.numAttrs == 1 && config.attrs->id == cudaLaunchAttributeClusterDimension,
          "other launch attributes than a cluster's size are not emulated");
  require(machine().settings.architecture >= 90, "clusters need compute capability 90");
  const auto& size = config.attrs->val.clusterDim;
  require(size.y == 1 && size.z == 1, "only clusters along x are emulated");
  const unsigned most =
      allowed_large_clusters().contains({machine().current_gpu(), function}) ? BlockRunner::kMostBlocks : 8;
  require(size.x >= 1 && size.x <= most && config.gridDim.x % size.x == 0,
          "a cluster of {} blocks is beyond the limits, or does not divide the grid", size.x);
  return size.x;
}

}  // namespace

extern "C" {

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* /*function*/) {
  const Call call;
  machine().current_gpu();
  *attributes = {};
  attributes->ptxVersion = std::min(machine().settings.architecture, 90);
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* function, cudaFuncAttribute attribute, int value) {
  const Call call;
  require(attribute == cudaFuncAttributeNonPortableClusterSizeAllowed && value == 1,
          "this attribute is not emulated");
  allowed_large_clusters().emplace(machine().current_gpu(), function);
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveClusters(int* clusters, const void* function,
                                           const cudaLaunchConfig_t* config) {
  const Call call;
  const dim3 block = config->blockDim;
  *clusters = resident_clusters(machine().settings, static_cast<int>(block.x * block.y * block.z),
                                static_cast<int>(cluster_size(*config, function)));
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* /*function*/, int threads,
                                                          std::size_t dynamic_bytes) {
  const Call call;
  machine().current_gpu();
  require(dynamic_bytes == 0, "dynamic shared memory is not emulated");
  *blocks = blocks_each_multiprocessor(machine().settings, threads);
  return cudaSuccess;
}

}  // extern "C"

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
  require(config.dynamicSmemBytes == 0, "dynamic shared memory is not emulated");
  const unsigned cluster = cluster_size(config, reinterpret_cast<const void*>(kernel.function));
  Stream& stream = *machine().own_stream(config.stream);
  if (cluster > 1 && machine().strikes(Fault::kRefusedCluster, stream.gpu))
    return cudaErrorInvalidClusterSize;
  std::string name = "the kernel " + boost::core::demangle(kernel.signature->name());
  machine().enqueue(
      stream, {std::move(name), [=, kernel = std::move(kernel)] { run_grid(grid, cluster, block, kernel); }});
  return machine().gpus[stream.gpu].failure;
}

uint3 thread_index() { return kernel_of_this_thread().runner.thread_index(); }
uint3 block_index() {
  const RunningKernel& kernel = kernel_of_this_thread();
  return {kernel.block_index.x + kernel.runner.block_in_cluster(), kernel.block_index.y,
          kernel.block_index.z};
}
uint3 block_size() { return kernel_of_this_thread().block_size; }
uint3 grid_size() { return kernel_of_this_thread().grid_size; }
void block_barrier() { kernel_of_this_thread().runner.barrier(); }
void* block_memory(std::size_t size) { return kernel_of_this_thread().cluster.block_memory(size); }
void cluster_barrier() { kernel_of_this_thread().runner.cluster_barrier(); }
void init_mbarrier(std::uint64_t& mbarrier) { kernel_of_this_thread().cluster.init_mbarrier(mbarrier); }

void expect_bytes(std::uint64_t& mbarrier, int bytes) {
  kernel_of_this_thread().cluster.expect_bytes(mbarrier, bytes);
}

void wait_for_phase(std::uint64_t& mbarrier, int phase) {
  kernel_of_this_thread().cluster.wait_for_phase(mbarrier, phase);
}

void send_to_block(int block, float value, float& place, std::uint64_t& mbarrier) {
  kernel_of_this_thread().cluster.send_to_block(block, value, place, mbarrier);
}

std::uint64_t warp_exchange(unsigned members, std::uint64_t value, int lane_mask) {
  return kernel_of_this_thread().runner.exchange(members, value, lane_mask);
}

// The contents of an allocation are aligned to 16 bytes, as its address is.
void report_misaligned(std::uintptr_t address) {
  misuse(fmt::format("thread ({}, {}) of block {} uses a misaligned address, {} bytes past a multiple of 16",
                     thread_index().x, thread_index().y, block_index().x, address % 16));
}

void check_access(std::uintptr_t address, std::size_t size) {
  RunningKernel* const kernel = running_kernel();
  if (kernel == nullptr || kernel->runner.is_on_own_stack(address) || kernel->staged.holds(address, size) ||
      kernel->cluster.is_own_memory(address, size))
    return;
  for (Given& one : kernel->given) {
    if (!one.contents.holds(address, size)) continue;
    one.bytes_accessed += size;
    return;
  }
  if (!kernel->library.holds(address, size)) report_access(*kernel, address, size);
}

}  // namespace congru::emulator
