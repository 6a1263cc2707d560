#pragma once

#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>

#include "comm/net/sockets.h"

namespace congru {

// A process's links over real sockets and a real clock. The role's thread works the sockets itself, so a
// message takes no detour. While that thread computes, another keeps the heartbeats going both ways.
class Endpoint final : public Network {
 public:
  Endpoint(const Secret& secret, RunId run, Peer self, Index socket_threads = 1);
  Endpoint(const Endpoint&) = delete;
  ~Endpoint() override;

  // See Sockets.
  void listen_locally(const std::string& path);
  Index listen_remotely(const std::string& interface, Range ports, bool encrypt);
  std::optional<std::string> take_refusal();

  // Between hosts, this link is always encrypted.
  void call_scheduler(const std::string& endpoint);
  // How `connect` reaches servers.
  void set_link_settings(const LinkSettings& link_settings, const std::string& socket_folder);

  void send(TaskId to, Message message) override;
  void progressed() override;
  Index bytes_moved() override;
  bool allows_threads() const override { return true; }
  bool is_near(TaskId task) override;
  Allocator& allocator_for(Device& device) override;
  void connect(const Contact& contact) override;
  void disconnect(Peer peer) override;
  void enter(Index generation) override;
  void set_deadlines(Deadlines deadlines) override;

  // Nothing, if no message came within the timeout.
  std::optional<Incoming> receive(std::chrono::milliseconds timeout);
  // From any thread: `receive` returns at once.
  void wake() const { sockets_.wake(); }

 private:
  void keep_alive();
  void attend(std::chrono::milliseconds timeout);

  LinkSettings link_settings_;
  std::string socket_folder_;

  std::mutex mutex_;  // Guards all below.
  Sockets sockets_;
  Links links_;
  Stopwatch since_tick_;
  std::exception_ptr failure_;
  bool closing_ = false;
  std::condition_variable closed_;
  std::thread keeper_;
};

}  // namespace congru
