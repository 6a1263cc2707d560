#pragma once

#include <future>

namespace congru {

// Calls `work` on a new thread, and waits for it. Using a GPU makes it the thread's current one, and the
// caller's choice must stay. Setting it back would not do: that makes a context on GPU 0 for a thread that
// never chose a GPU.
template <class Work>
auto on_own_thread(const Work& work) {
  return std::async(std::launch::async, std::cref(work)).get();
}

}  // namespace congru
