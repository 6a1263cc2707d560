#include "tests/emulator/machine.h"

#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <numeric>
#include <sstream>

namespace congru::emulator {
namespace {

// An entry that names no GPU hides itself and all after it.
std::vector<int> visible_gpus(int count) {
  std::vector<int> visible;
  const char* const list = std::getenv("CUDA_VISIBLE_DEVICES");
  if (list == nullptr) {
    visible.resize(count);
    std::iota(visible.begin(), visible.end(), 0);
    return visible;
  }
  std::istringstream entries(list);
  for (int gpu = 0; entries >> gpu && gpu >= 0 && gpu < count; entries.ignore()) visible.push_back(gpu);
  return visible;
}

struct sigaction& earlier_fault_handler() {
  static struct sigaction handler;
  return handler;
}

// The access then faults again, under the earlier handler.
void explain_fault(int /*signal*/, siginfo_t* fault, void* /*context*/) {
  constexpr std::string_view kMessage = "emulated GPU: the host touched GPU memory\n";
  if (machine().memory.is_gpu_address(address_of(fault->si_addr)))
    std::ignore = ::write(STDERR_FILENO, kMessage.data(), kMessage.size());
  ::sigaction(SIGSEGV, &earlier_fault_handler(), nullptr);
}

Machine* start_machine() {
  const char* const settings = std::getenv("CONGRU_EMULATOR");
  auto* const started = new Machine(settings == nullptr ? "" : settings);
  struct sigaction handler {};
  handler.sa_sigaction = explain_fault;
  handler.sa_flags = SA_SIGINFO;
  ::sigaction(SIGSEGV, &handler, &earlier_fault_handler());
  return started;
}

}  // namespace

// It is never destroyed, since the program's own destructors still make calls.
Machine& machine() {
  // NOLINTNEXTLINE(*-non-const-global-variables): NVIDIA's interfaces keep their state in the process.
  static Machine* const instance = start_machine();
  return *instance;
}

ThreadState& thread_state() {
  thread_local ThreadState state;
  return state;
}

void misuse(const std::string& message) {
  const auto [work, gpu] = machine().running;
  const std::string culprit = work != nullptr ? fmt::format("{} on GPU {}", work->name, gpu) : machine().call;
  fmt::print(stderr, "emulated GPU: {}: {} (seed={})\n", culprit, message, machine().settings.seed);
  std::abort();
}

std::uint64_t hash_of(std::span<const std::byte> bytes, std::uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

void Machine::reset(std::string_view settings_text) {
  settings = parse_settings(settings_text);
  streams.clear();
  gpus.clear();
  for (const int physical : visible_gpus(settings.gpus)) {
    gpus.push_back({.physical = physical});
    gpus.back().default_stream = make_stream(static_cast<int>(gpus.size()) - 1);
  }
}

int Machine::current_gpu() {
  const int gpu = thread_state().gpu;
  require(gpu < std::ssize(gpus), "there is no GPU");
  if (!std::exchange(gpus[gpu].has_context, true)) log(fmt::format("context on GPU {}", gpus[gpu].physical));
  return gpu;
}

std::shared_ptr<Stream> Machine::make_stream(int gpu) {
  std::erase_if(streams, [](const auto& stream) { return stream.use_count() == 1 && stream->queue.empty(); });
  return streams.emplace_back(std::make_shared<Stream>(Stream{gpu, gpus[gpu].streams_made++}));
}

const std::shared_ptr<Stream>& Machine::stream(cudaStream_t handle) {
  const bool is_default = handle == nullptr || handle == cudaStreamLegacy;
  return is_default ? gpus[current_gpu()].default_stream : stream_handles.at(handle);
}

const std::shared_ptr<Stream>& Machine::own_stream(cudaStream_t handle) {
  const std::shared_ptr<Stream>& found = stream(handle);
  require(found->gpu == current_gpu(), "the stream is of GPU {}, but GPU {} is current", found->gpu,
          current_gpu());
  return found;
}

void Machine::enqueue(Stream& stream, Work work, std::int64_t Counts::*count) {
  if (stream.capture) return stream.capture->work.push_back(std::move(work));
  Gpu& gpu = gpus[stream.gpu];
  if (count != nullptr) ++(gpu.counts.*count);
  if (gpu.trace && work.run)
    work.trace =
        gpu.trace->emplace_back(std::make_shared<TraceEntry>(TraceEntry{work.name, gpu.counts.waits}));
  stream.queue.push_back(std::move(work));
}

void Machine::forbid_during_capture() const {
  for (const auto& stream : streams) {
    const std::optional<Capture>& capture = stream->capture;
    if (!capture || capture->mode == cudaStreamCaptureModeRelaxed) continue;
    require(capture->mode != cudaStreamCaptureModeGlobal && capture->thread != std::this_thread::get_id(),
            "this call is illegal while a stream is being captured");
  }
}

std::span<std::byte> Machine::contents(const void* pointer, std::size_t size, const char* what) {
  if (size == 0) return {};
  const Allocation* const allocation = memory.find(running.gpu, address_of(pointer), size);
  if (allocation == nullptr)
    misuse(fmt::format("{} is {}", what, memory.describe(address_of(pointer), size)));
  if (running.work->trace) running.work->trace->bytes[{allocation->address, allocation->size}] += size;
  return {allocation->contents.get() + (address_of(pointer) - allocation->address), size};
}

bool Machine::strikes(Fault fault, int gpu) {
  if (settings.fault != fault || (settings.fault_gpu >= 0 && settings.fault_gpu != gpus[gpu].physical))
    return false;
  return ++gpus[gpu].fault_occasions > settings.fault_after;
}

void Machine::log(const std::string& line) const {
  if (!settings.log.empty()) std::ofstream(settings.log, std::ios::app) << line + '\n';
}

void Call::wait_for(const Mark& mark) {
  while (!advance(mark)) {
    lock_.unlock();
    std::this_thread::sleep_for(std::chrono::microseconds(100));
    lock_.lock();
    machine().call = name_;
  }
}

void configure(std::string_view settings) {
  const Call call;
  machine().reset(settings);
  thread_state() = {};
}

Counts counts(int gpu) {
  const Call call;
  return machine().gpus.at(gpu).counts;
}

bool touched(int gpu) {
  const Call call;
  return machine().gpus.at(gpu).has_context;
}

std::vector<TraceEntry> take_trace(int gpu) {
  const Call call;
  auto& trace = machine().gpus.at(gpu).trace;
  std::vector<TraceEntry> entries;
  if (trace)
    std::ranges::transform(*trace, std::back_inserter(entries), [](const auto& entry) { return *entry; });
  trace.emplace();
  return entries;
}

}  // namespace congru::emulator
