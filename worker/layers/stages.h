#pragma once

#include <coroutine>
#include <utility>
#include <vector>

#include "comm/parameters.h"

namespace congru {

// A coroutine that stops wherever it has to wait for rows, since a model never blocks. It starts at the first
// `resume`. One runs another with: for (Stages inner = ...; inner.resume();) co_await kNextStage;
class [[nodiscard]] Stages {
 public:
  struct promise_type {  // NOLINT(readability-identifier-naming): the language's name.
    Stages get_return_object() { return Stages(std::coroutine_handle<promise_type>::from_promise(*this)); }
    std::suspend_always initial_suspend() noexcept { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { throw; }
  };

  Stages() = default;
  Stages(Stages&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  Stages& operator=(Stages&& other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Stages() {
    if (handle_) handle_.destroy();
  }

  // Runs one stage, and returns whether another follows.
  bool resume() {
    handle_.resume();
    return !handle_.done();
  }
  // For parameters that are local, and so never keep it waiting.
  void finish() {
    while (resume()) {
    }
  }

 private:
  explicit Stages(std::coroutine_handle<promise_type> handle) : handle_(handle) {}

  std::coroutine_handle<promise_type> handle_;
};

constexpr std::suspend_always kNextStage;

// A slice's parameters, and the rows that its layers want next.
struct Pulls {
  Parameters* parameters = nullptr;
  Slice slice;
  std::vector<Lookup> lookups;

  // The first pull of a slice, which also brings the dense weights.
  void open(Parameters& from, const Slice& of_slice) {
    parameters = &from;
    slice = of_slice;
    from.pull(slice, lookups);
    lookups.clear();
  }
  // A later one. It returns whether there was anything to pull, and so to wait for.
  bool send() {
    if (lookups.empty()) return false;
    open(*parameters, slice);
    return true;
  }
};

}  // namespace congru
