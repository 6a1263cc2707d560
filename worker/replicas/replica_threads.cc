#include "worker/replicas/replica_threads.h"

#include <fmt/ranges.h>

#include <map>
#include <utility>

#include "base/wording.h"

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
  std::vector<std::vector<std::string>> failures(count());
  for (Index rank = 0; rank < count(); ++rank) {
    try {
      if (errors_[rank]) std::rethrow_exception(errors_[rank]);
    } catch (const std::exception& error) {
      if (names_[rank].empty()) throw;
      failures[rank] = {error.what()};
    }
  }
  if (const auto lines = with_names(failures); !lines.empty()) throw Error("{}", fmt::join(lines, "\n"));
}

std::vector<std::string> ReplicaThreads::with_names(
    const std::vector<std::vector<std::string>>& messages) const {
  std::map<std::string, std::vector<std::string>> names_by_message;
  for (Index rank = 0; rank < count(); ++rank) {
    for (const std::string& message : messages[rank]) names_by_message[message].push_back(names_[rank]);
  }
  std::vector<std::string> lines;
  for (const auto& [message, names] : names_by_message)
    lines.push_back(fmt::format("{}: {}", listed(names), message));
  return lines;
}

}  // namespace congru
