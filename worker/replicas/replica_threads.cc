#include "worker/replicas/replica_threads.h"

#include <utility>

namespace congru {

ReplicaThreads::ReplicaThreads(std::vector<std::string> names)
    : names_(std::move(names)), rendezvous_(count()), rounds_(count()), errors_(count()) {
  const auto serve = [this](Index rank) {
    try {
      while (true) {
        rounds_.meet();
        attempt(rank);
        rounds_.meet();
      }
    } catch (const Abandoned&) {
      // The way out.
    }
  };
  try {
    for (Index rank = 1; rank < count(); ++rank) threads_.emplace_back(serve, rank);
  } catch (...) {
    rounds_.abandon();
    throw;
  }
}

ReplicaThreads::~ReplicaThreads() { rounds_.abandon(); }

void ReplicaThreads::attempt(Index rank) noexcept {
  try {
    (*work_)(rank);
  } catch (const Abandoned&) {
    // Another replica has the reason.
  } catch (...) {
    errors_[rank] = std::current_exception();
    rendezvous_.abandon();
  }
}

void ReplicaThreads::run(const std::function<void(Index)>& work) {
  work_ = &work;
  rounds_.meet();
  attempt(0);
  rounds_.meet();
  std::string failures;
  for (Index rank = 0; rank < count(); ++rank) {
    try {
      if (errors_[rank]) std::rethrow_exception(errors_[rank]);
    } catch (const std::exception& error) {
      if (names_[rank].empty()) throw;
      failures += fmt::format("{}{}: {}", failures.empty() ? "" : "\n", names_[rank], error.what());
    }
  }
  if (!failures.empty()) throw Error("{}", failures);
}

}  // namespace congru
