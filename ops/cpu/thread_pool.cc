#include "ops/cpu/thread_pool.h"

#include <system_error>
#include <utility>

#include "base/error.h"
#include "ops/cpu/denormals.h"

namespace congru::cpu {
namespace {

void await_change(const std::atomic<unsigned>& value, unsigned old, std::chrono::microseconds awake) {
  const auto bedtime = std::chrono::steady_clock::now() + awake;
  while (value == old) {
    if (std::chrono::steady_clock::now() > bedtime) value.wait(old);
    std::this_thread::yield();
  }
}

}  // namespace

ThreadPool::ThreadPool(int threads, std::chrono::microseconds awake) : awake_(awake), shares_(threads) {
  try {
    for (int thread = 1; thread < threads; ++thread) helpers_.emplace_back([this, thread] { help(thread); });
  } catch (const std::system_error& error) {
    stop();
    throw Error("cannot start {} threads ({}); lower cluster.threads", threads, error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  round_ += 2;
  round_.notify_all();
  for (std::thread& helper : helpers_) helper.join();
}

void ThreadPool::run_round(Index tasks, const void* closure, Call call) {
  const FlushDenormals flush;
  if (tasks <= 1 || helpers_.empty()) {
    for (Index task = 0; task < tasks; ++task) call(closure, task, 0);
    return;
  }
  closure_ = closure;
  call_ = call;
  for (int thread = 0; thread < threads(); ++thread) {
    const Range range = share(tasks, threads(), thread);
    shares_[thread].next.store(range.first, std::memory_order_relaxed);
    shares_[thread].end = range.end();
  }
  ++round_;
  round_.notify_all();
  take_tasks(0);
  ++round_;
  while (helping_ != 0) std::this_thread::yield();
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

void ThreadPool::take_tasks(int thread) noexcept {
  try {
    for (int offset = 0; offset < threads(); ++offset) {
      Share& from = shares_[(thread + offset) % threads()];
      for (Index task = from.next++; task < from.end; task = from.next++) call_(closure_, task, thread);
    }
  } catch (...) {
    const std::lock_guard lock(error_mutex_);
    error_ = std::current_exception();
  }
}

void ThreadPool::help(int thread) {
  const FlushDenormals flush;
  for (unsigned round = round_; !stopping_; round = round_) {
    if (round % 2 == 1) {
      // Announce first and look again: the caller closes the round, and only then counts its helpers.
      ++helping_;
      if (round_ == round) take_tasks(thread);
      --helping_;
    }
    await_change(round_, round, awake_);
  }
}

}  // namespace congru::cpu
