#pragma once

#include <coroutine>
#include <utility>

namespace congru {

// A coroutine that stops wherever it has to wait for weights, since a model never blocks. It starts at the
// first `resume`. One runs another to its end with co_await.
class [[nodiscard]] Stages {
 public:
  struct promise_type {  // NOLINT(readability-identifier-naming): the language's name.
    Stages get_return_object() { return Stages(std::coroutine_handle<promise_type>::from_promise(*this)); }
    std::suspend_always initial_suspend() noexcept { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { throw; }

    Stages* awaited = nullptr;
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
  bool resume() {  // NOLINT(misc-no-recursion): as deep as the coroutines are nested.
    Stages*& awaited = handle_.promise().awaited;
    if (awaited != nullptr && awaited->resume()) return true;
    awaited = nullptr;
    handle_.resume();
    return !handle_.done();
  }
  // For parameters that are local, and so never keep it waiting.
  void finish() {
    while (resume()) {
    }
  }

  bool await_ready() { return !resume(); }
  void await_suspend(std::coroutine_handle<promise_type> outer) { outer.promise().awaited = this; }
  void await_resume() {}

 private:
  explicit Stages(std::coroutine_handle<promise_type> handle) : handle_(handle) {}

  std::coroutine_handle<promise_type> handle_;
};

}  // namespace congru
