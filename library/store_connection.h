#pragma once

#include <chrono>
#include <memory>

#include "comm/links.h"

namespace congru {

// A rank's way to the scheduler and the servers, wherever they are.
class StoreConnection {
 public:
  virtual ~StoreConnection() = default;

  virtual Network& network() = 0;
  // Nothing, if no message came within the timeout.
  virtual std::optional<Incoming> receive(std::chrono::milliseconds timeout) = 0;

  Index rank = 0;
  RankSetup setup;
};

// To the job that has started this process, or else to a server inside it.
std::unique_ptr<StoreConnection> open_connection();

}  // namespace congru
