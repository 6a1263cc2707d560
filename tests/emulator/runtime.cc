// The stand-in for the CUDA runtime: devices, memory, streams, events and graphs.

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstring>

#include "tests/emulator/machine.h"

namespace congru::emulator {
namespace {

struct Event {
  int gpu = 0;
  std::optional<Mark> mark;
};
struct Graph {
  int gpu = 0;
  std::vector<Work> work;
};
struct RuntimeObjects {
  Handles<cudaEvent_t, Event> events{"event"};
  Handles<cudaGraph_t, Graph> graphs{"graph"};
  Handles<cudaGraphExec_t, Graph> executables{"executable graph"};
};

RuntimeObjects& runtime() {
  // NOLINTNEXTLINE(*-non-const-global-variables): NVIDIA's interfaces keep their state in the process.
  static auto* const objects = new RuntimeObjects;
  return *objects;
}

cudaError_t reported(cudaError_t status) {
  if (status != cudaSuccess) thread_state().last_error = status;
  return status;
}

cudaError_t status_of(int gpu) { return reported(machine().gpus[gpu].failure); }
cudaError_t current_status() { return status_of(machine().current_gpu()); }

// A runtime works with any driver of its own major version or a later one.
cudaError_t check_ordinal(int gpu) {
  const Settings& settings = machine().settings;
  if (settings.driver / 1000 < settings.runtime / 1000) return reported(cudaErrorInsufficientDriver);
  if (machine().gpus.empty()) return reported(cudaErrorNoDevice);
  return reported(gpu >= 0 && gpu < std::ssize(machine().gpus) ? cudaSuccess : cudaErrorInvalidDevice);
}

cudaError_t note_wait(const Mark& mark) {
  Stream& stream = *mark.stream;
  if (mark.count > stream.seen_done) ++machine().gpus[stream.gpu].counts.waits;
  stream.seen_done = std::max(stream.seen_done, mark.count);
  return status_of(stream.gpu);
}

// The first answer about new work is always "not ready".
cudaError_t poll(const Mark& mark) {
  machine().current_gpu();
  machine().forbid_during_capture();
  Stream& stream = *mark.stream;
  require(!stream.capture, "the stream is being captured");
  const bool first = mark.count > std::exchange(stream.polled, std::max(stream.polled, mark.count));
  if (!mark.reached() && (first || !advance(mark))) return reported(cudaErrorNotReady);
  return note_wait(mark);
}

void wait_for_gpu(Call& call, int gpu) {
  machine().forbid_during_capture();
  for (const auto& stream : std::vector(machine().streams)) {
    if (stream->gpu == gpu) call.wait_for(end_of(stream));
  }
}

void require_host(const void* pointer) {
  require(pointer != nullptr && !machine().memory.is_gpu_address(address_of(pointer)),
          "the host's side of the copy is not host memory");
}

void require_still_pinned(const void* pointer, std::size_t size) {
  require(machine().memory.is_pinned(pointer, size), "the pinned memory has been freed");
}

// Pinned memory is read only when the copy runs. Other memory is read at once.
void upload(Stream& stream, void* to, const void* from, std::size_t size) {
  require_host(from);
  const auto* const source = static_cast<const std::byte*>(from);
  const bool pinned = machine().memory.is_pinned(from, size);
  require(pinned || !stream.capture, "a captured copy needs pinned memory");
  machine().gpus[stream.gpu].counts.upload_bytes += static_cast<std::int64_t>(size);
  machine().enqueue(stream,
                    {"a copy to the GPU",
                     [=, kept = std::vector(source, source + (pinned ? 0 : size))] {
                       if (pinned) require_still_pinned(source, size);
                       std::copy_n(pinned ? source : kept.data(), size,
                                   machine().contents(to, size, "the destination").data());
                     }},
                    &Counts::uploads);
}

// A copy into memory that is not pinned blocks the host.
void download(Call& call, const std::shared_ptr<Stream>& stream, void* to, const void* from,
              std::size_t size) {
  require_host(to);
  const bool pinned = machine().memory.is_pinned(to, size);
  require(pinned || !stream->capture, "a captured copy needs pinned memory");
  machine().gpus[stream->gpu].counts.download_bytes += static_cast<std::int64_t>(size);
  machine().enqueue(*stream,
                    {"a copy from the GPU",
                     [=] {
                       if (pinned) require_still_pinned(to, size);
                       std::ranges::copy(machine().contents(from, size, "the source"),
                                         static_cast<std::byte*>(to));
                     }},
                    &Counts::downloads);
  if (pinned) return;
  const Mark end = end_of(stream);
  call.wait_for(end);
  note_wait(end);
}

}  // namespace

// With C linkage, these are the functions that NVIDIA's header declares, whatever the namespace.
extern "C" {

cudaError_t cudaDriverGetVersion(int* version) {
  const Call call;
  *version = machine().settings.driver;
  return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  const Call call;
  *version = machine().settings.runtime;
  return cudaSuccess;
}

cudaError_t cudaGetLastError() {
  const Call call;
  const int gpu = thread_state().gpu;
  if (gpu < std::ssize(machine().gpus)) status_of(gpu);
  return std::exchange(thread_state().last_error, cudaSuccess);
}

const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaErrorMemoryAllocation:
      return "out of memory";
    case cudaErrorInvalidDevice:
      return "invalid device ordinal";
    case cudaErrorLaunchFailure:
      return "unspecified launch failure (injected)";
    case cudaErrorNotReady:
      return "device not ready";
    case cudaErrorStreamCaptureInvalidated:
      return "the capture was invalidated (injected)";
    default:
      return "an error of the emulated CUDA runtime";
  }
}

cudaError_t cudaGetDeviceCount(int* count) {
  const Call call;
  const cudaError_t status = check_ordinal(0);
  if (status == cudaSuccess) *count = static_cast<int>(machine().gpus.size());
  return status;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int gpu) {
  const Call call;
  if (const cudaError_t status = check_ordinal(gpu)) return status;
  const Settings& settings = machine().settings;
  *properties = {.name = "Emulated GPU",
                 .totalGlobalMem = static_cast<std::size_t>(settings.memory_mib) << 20U};
  properties->major = settings.architecture / 10;
  properties->minor = settings.architecture % 10;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int gpu) {
  const Call call;
  if (const cudaError_t status = check_ordinal(gpu)) return status;
  require(attribute == cudaDevAttrMultiProcessorCount, "this attribute is not emulated");
  *value = machine().settings.multiprocessors;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char* bus, int size, int gpu) {
  const Call call;
  if (const cudaError_t status = check_ordinal(gpu)) return status;
  require(size >= 13, "a bus id needs 13 characters");
  *fmt::format_to(bus, "0000:{:02X}:00.0", machine().gpus[gpu].physical) = '\0';
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int gpu) {
  const Call call;
  if (const cudaError_t status = check_ordinal(gpu)) return status;
  thread_state().gpu = gpu;
  machine().current_gpu();
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* gpu) {
  *gpu = thread_state().gpu;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** pointer, std::size_t size) {
  const Call call;
  Machine& all = machine();
  all.forbid_during_capture();
  if (const cudaError_t status = current_status()) return status;
  const int gpu = all.current_gpu();
  if (all.strikes(Fault::kNoMemory, gpu) ||
      all.memory.used(gpu) + size > static_cast<std::size_t>(all.settings.memory_mib) << 20U)
    return reported(cudaErrorMemoryAllocation);
  ++all.gpus[gpu].counts.allocations;
  *pointer = size == 0 ? nullptr : all.memory.allocate(gpu, size);
  return cudaSuccess;
}

cudaError_t cudaFree(void* pointer) {
  Call call;
  if (pointer != nullptr) {
    wait_for_gpu(call, machine().memory.allocation_at(pointer).gpu);
    machine().memory.free(pointer);
  }
  return current_status();
}

cudaError_t cudaMallocHost(void** pointer, std::size_t size) {
  const Call call;
  machine().forbid_during_capture();
  if (const cudaError_t status = current_status()) return status;
  ++machine().gpus[machine().current_gpu()].counts.allocations;
  *pointer = machine().memory.pin(size);
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* pointer) {
  Call call;
  wait_for_gpu(call, machine().current_gpu());
  machine().memory.unpin(pointer);
  return current_status();
}

cudaError_t cudaMemsetAsync(void* to, int value, std::size_t size, cudaStream_t stream) {
  const Call call;
  machine().enqueue(*machine().own_stream(stream), {"cudaMemsetAsync", [=] {
                                                      std::ranges::fill(
                                                          machine().contents(to, size, "the destination"),
                                                          static_cast<std::byte>(value));
                                                    }});
  return current_status();
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t size, cudaMemcpyKind kind,
                            cudaStream_t handle) {
  Call call;
  const std::shared_ptr<Stream> stream = machine().own_stream(handle);
  if (kind == cudaMemcpyHostToDevice) {
    upload(*stream, to, from, size);
  } else if (kind == cudaMemcpyDeviceToHost) {
    download(call, stream, to, from, size);
  } else {
    require(kind == cudaMemcpyDeviceToDevice, "this kind of copy is not emulated");
    require(address_of(to) + size <= address_of(from) || address_of(from) + size <= address_of(to),
            "the source and the destination overlap");
    machine().enqueue(*stream, {"a copy within the GPU", [=] {
                                  std::ranges::copy(machine().contents(from, size, "the source"),
                                                    machine().contents(to, size, "the destination").data());
                                }});
  }
  return current_status();
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  const Call call;
  require(flags == cudaStreamNonBlocking, "streams that synchronize with the default one are not emulated");
  if (const cudaError_t status = current_status()) return status;
  *stream = machine().stream_handles.add(machine().make_stream(machine().current_gpu()));
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const Call call;
  machine().stream_handles.remove(stream);
  return current_status();
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  const Call call;
  return poll(end_of(machine().stream(stream)));
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  Call call;
  machine().current_gpu();
  machine().forbid_during_capture();
  const Mark end = end_of(machine().stream(stream));
  require(!end.stream->capture, "the stream is being captured");
  call.wait_for(end);
  return note_wait(end);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event, unsigned flags) {
  const Call call;
  Stream& stream = *machine().stream(handle);
  require(flags == 0 && !stream.capture, "events within a graph are not emulated");
  machine().enqueue(stream, {.name = "cudaStreamWaitEvent", .after = runtime().events.at(event)->mark},
                    nullptr);
  return current_status();
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  const Call call;
  if (const cudaError_t status = current_status()) return status;
  *event = runtime().events.add(std::make_shared<Event>(Event{machine().current_gpu()}));
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  const Call call;
  runtime().events.remove(event);
  return current_status();
}

cudaError_t cudaEventRecord(cudaEvent_t handle, cudaStream_t stream) {
  const Call call;
  Event& event = *runtime().events.at(handle);
  const Mark end = end_of(machine().stream(stream));
  require(!end.stream->capture, "events within a graph are not emulated");
  require(event.gpu == end.stream->gpu, "the event is of GPU {}, but the stream of GPU {}", event.gpu,
          end.stream->gpu);
  event.mark = end;
  return current_status();
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const Call call;
  const std::optional<Mark> mark = runtime().events.at(event)->mark;
  return mark ? poll(*mark) : current_status();
}

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  const Call call;
  Stream& stream = *machine().own_stream(handle);
  require(&stream != machine().gpus[stream.gpu].default_stream.get(),
          "the default stream cannot be captured");
  require(!stream.capture, "the stream is being captured already");
  if (const cudaError_t status = current_status()) return status;
  ++machine().gpus[stream.gpu].counts.captures;
  stream.capture = {mode, std::this_thread::get_id()};
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
  const Call call;
  Stream& stream = *machine().own_stream(handle);
  require(stream.capture && stream.capture->thread == std::this_thread::get_id(),
          "this thread is not capturing the stream");
  Capture capture = *std::exchange(stream.capture, std::nullopt);
  *graph = nullptr;
  if (capture.invalidated) return reported(cudaErrorStreamCaptureInvalidated);
  *graph = runtime().graphs.add(std::make_shared<Graph>(Graph{stream.gpu, std::move(capture.work)}));
  return current_status();
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long flags) {
  const Call call;
  require(flags == 0, "flags are not emulated");
  if (const cudaError_t status = current_status()) return status;
  *executable = runtime().executables.add(runtime().graphs.at(graph));
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t handle) {
  const Call call;
  Stream& stream = *machine().own_stream(handle);
  const Graph& graph = *runtime().executables.at(executable);
  require(graph.gpu == stream.gpu, "the graph is of GPU {}, but the stream of GPU {}", graph.gpu, stream.gpu);
  Counts& counts = machine().gpus[stream.gpu].counts;
  ++counts.launches;
  ++counts.graph_launches;
  counts.work_in_graphs += std::ssize(graph.work);
  const bool drops_last = machine().strikes(Fault::kWrongReplay, stream.gpu) && !graph.work.empty();
  for (const Work& work : std::span(graph.work).first(graph.work.size() - (drops_last ? 1 : 0)))
    machine().enqueue(stream, work, nullptr);
  return current_status();
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  const Call call;
  runtime().graphs.remove(graph);
  return current_status();
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  const Call call;
  runtime().executables.remove(executable);
  return current_status();
}

}  // extern "C"
}  // namespace congru::emulator
