#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "comm/net/links.h"
#include "comm/net/secret.h"

namespace congru {

// One process's ZeroMQ sockets, for one thread at a time. A link is one connection, which is never made again
// in silence. Queues have no limit, since the protocol bounds what is under way.
class Sockets final : public Transport {
 public:
  // Of one frame: a message's fields, with any row ids, or a part's values.
  static constexpr Index kLargestFrame = Index{2} << 30;

  // ZeroMQ shares the connections among its threads.
  Sockets(const Secret& secret, RunId run, Index threads = 1);
  ~Sockets() override;

  // The folder's permissions are all that protects it.
  void listen_locally(const std::string& path);
  // At the first free one of `ports`, or any if there are none, which it returns.
  Index listen_remotely(const std::string& interface, Range ports, bool encrypt);
  // `encrypt` applies to TCP only.
  void dial(TaskId peer, const std::string& endpoint, bool encrypt);

  bool transmit(const Envelope& envelope) override;
  void hang_up(TaskId peer) override;
  // Hands `links` what has arrived, and waits this long if nothing has.
  void poll(std::chrono::milliseconds timeout, Links& links);
  // Why a caller was turned away, if one was since the last call.
  std::optional<std::string> take_refusal();
  // Of all frames, sent and received.
  Index bytes_moved() const;
  bool is_near(TaskId peer) const;
  // Any thread may call these two. The heap may be null.
  Allocator* shared_heap() const;
  // It ends a `poll` that waits, or the next one.
  void wake() const;

 private:
  class Open;
  std::unique_ptr<Open> open_;
};

std::string local_endpoint(const std::string& path);
std::string remote_endpoint(const std::string& address, Index port);

}  // namespace congru
