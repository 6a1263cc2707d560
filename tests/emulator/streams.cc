#include "tests/emulator/streams.h"

#include <algorithm>
#include <array>
#include <utility>

#include "tests/emulator/machine.h"

namespace congru::emulator {
namespace {

void start(const Stream& stream, Work& work) {
  if (!work.run) return;
  const std::function<void()> run = std::exchange(work.run, nullptr);
  Gpu& gpu = machine().gpus.at(stream.gpu);
  if (machine().strikes(Fault::kCrash, stream.gpu)) gpu.failure = cudaErrorLaunchFailure;
  if (gpu.failure != cudaSuccess) {
    work.finish = nullptr;
    return;
  }
  machine().running = {&work, stream.gpu};
  run();
  machine().running = {};
}

bool finish(Stream& stream) {
  Work& work = stream.queue.front();
  machine().running = {&work, stream.gpu};
  const bool finished = !work.finish || work.finish();
  machine().running = {};
  if (!finished) return false;
  stream.queue.pop_front();
  ++stream.done;
  return true;
}

// It never finishes a collective, since whether it could would depend on the timing of other threads.
void run_what_is_ready(Stream& stream) {
  while (!stream.queue.empty()) {
    Work& work = stream.queue.front();
    if (work.after && !work.after->reached()) return;
    start(stream, work);
    if (work.finish) return;
    finish(stream);
  }
}

// Under some seeds other streams never get ahead, under some they always do, and under some they do at times.
void let_others_overtake(const Stream& stream) {
  const unsigned sixteenths = std::array{0U, 2U, 8U, 16U}.at(machine().settings.seed % 4);
  for (const auto& other : machine().streams) {
    if (other->gpu != stream.gpu || other->advancing) continue;
    if (seeded_bits({stream.gpu, stream.number, stream.done, other->number}) % 16 < sixteenths)
      run_what_is_ready(*other);
  }
}

// A GPU gets on with its work whether or not its own thread is waiting for it.
void bring_other_ranks_to_their_collectives() {
  for (const auto& other : machine().streams) {
    const auto collective =
        std::ranges::find_if(other->queue, [](const Work& work) { return !!work.finish; });
    if (collective != other->queue.end())
      advance({other, other->done + (collective - other->queue.begin()) + 1});
  }
}

bool advance_one(Stream& stream) {
  Work& work = stream.queue.front();
  if (work.after && !advance(*work.after)) return false;
  if (work.run) let_others_overtake(stream);
  start(stream, work);
  if (finish(stream)) return true;
  bring_other_ranks_to_their_collectives();
  return finish(stream);
}

}  // namespace

bool advance(const Mark& mark) {
  Stream& stream = *mark.stream;
  if (stream.advancing) return mark.reached();
  stream.advancing = true;
  while (!mark.reached() && advance_one(stream)) {
  }
  stream.advancing = false;
  return mark.reached();
}

std::uint64_t seeded_bits(std::initializer_list<std::int64_t> keys) {
  return hash_of(std::as_bytes(std::span(keys)), machine().settings.seed);
}

}  // namespace congru::emulator
