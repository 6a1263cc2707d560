#pragma once

#include <exception>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "ops/rendezvous.h"

namespace congru {

// A thread for each replica of a worker. The first replica's is the caller's own, which alone may send.
class ReplicaThreads {
 public:
  // Each one's name begins its errors.
  explicit ReplicaThreads(std::vector<std::string> names);
  ReplicaThreads(const ReplicaThreads&) = delete;
  ~ReplicaThreads();

  Index count() const { return std::ssize(names_); }
  Rendezvous& rendezvous() { return rendezvous_; }

  // Calls work(rank) on all at once. If one throws, the others are let out of the rendezvous for good.
  void run(const std::function<void(Index)>& work);
  // Takes messages by rank. Returns each distinct one once, after the names of the replicas that have it.
  std::vector<std::string> with_names(const std::vector<std::vector<std::string>>& messages) const;

 private:
  void attempt(Index rank) noexcept;

  std::vector<std::string> names_;
  Rendezvous rendezvous_;
  Rendezvous rounds_;  // Before and after each `run`.
  const std::function<void(Index)>* work_ = nullptr;
  std::vector<std::exception_ptr> errors_;
  std::vector<std::jthread> threads_;
};

}  // namespace congru
