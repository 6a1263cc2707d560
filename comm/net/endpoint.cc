#include "comm/net/endpoint.h"

#include <filesystem>

#include "comm/net/addresses.h"

namespace congru {
namespace {

constexpr std::chrono::milliseconds kTick{40};

}  // namespace

Endpoint::Endpoint(const Secret& secret, RunId run, Peer self, Index socket_threads)
    : sockets_(secret, run, socket_threads), links_(run, self, sockets_), keeper_([this] { keep_alive(); }) {}

Endpoint::~Endpoint() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  closed_.notify_one();
  keeper_.join();
}

void Endpoint::listen_locally(const std::string& path) {
  const std::lock_guard lock(mutex_);
  sockets_.listen_locally(path);
}

Index Endpoint::listen_remotely(const std::string& interface, Range ports, bool encrypt) {
  const std::lock_guard lock(mutex_);
  return sockets_.listen_remotely(interface, ports, encrypt);
}

std::optional<std::string> Endpoint::take_refusal() {
  const std::lock_guard lock(mutex_);
  return sockets_.take_refusal();
}

void Endpoint::call_scheduler(const std::string& endpoint) {
  const std::lock_guard lock(mutex_);
  links_.connect({{kScheduler}});
  sockets_.dial(kScheduler, endpoint, true);
}

void Endpoint::set_link_settings(const LinkSettings& link_settings, const std::string& socket_folder) {
  link_settings_ = link_settings;
  socket_folder_ = socket_folder;
  set_deadlines(link_settings.deadlines);
}

void Endpoint::send(TaskId to, Message message) {
  const std::lock_guard lock(mutex_);
  links_.send(to, std::move(message));
}

void Endpoint::progressed() {
  const std::lock_guard lock(mutex_);
  links_.progressed();
}

Index Endpoint::bytes_moved() {
  const std::lock_guard lock(mutex_);
  return sockets_.bytes_moved();
}

bool Endpoint::is_near(TaskId task) {
  const std::lock_guard lock(mutex_);
  return sockets_.is_near(task);
}

Allocator& Endpoint::allocator_for(Device& device) {
  Allocator* const heap = sockets_.shared_heap();
  return heap != nullptr && device.on_host() ? *heap : device;
}

void Endpoint::connect(const Contact& contact) {
  std::unique_lock lock(mutex_);
  if (links_.knows(contact.peer)) return;
  const Address& address = contact.address;
  const bool local = std::filesystem::path(address.socket).parent_path() == socket_folder_;
  lock.unlock();
  const Reach found =
      local ? Reach{} : reach(address.hosts, address.port, link_settings_.deadlines.silence_seconds);
  lock.lock();
  links_.connect(contact);
  if (!local && found.answered.empty()) return links_.doom(contact.peer.task, found.failures);
  sockets_.dial(
      contact.peer.task,
      local ? local_endpoint(address.socket) : remote_endpoint(found.answered.front(), address.port),
      link_settings_.encrypt);
}

void Endpoint::disconnect(Peer peer) {
  const std::lock_guard lock(mutex_);
  links_.disconnect(peer);
}

void Endpoint::enter(Index generation) {
  const std::lock_guard lock(mutex_);
  links_.enter(generation);
}

void Endpoint::set_deadlines(Deadlines deadlines) {
  const std::lock_guard lock(mutex_);
  links_.set_deadlines(deadlines);
}

std::optional<Incoming> Endpoint::receive(std::chrono::milliseconds timeout) {
  const std::lock_guard lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
  if (std::optional<Incoming> incoming = links_.next()) return incoming;
  attend(timeout);
  return links_.next();
}

void Endpoint::attend(std::chrono::milliseconds timeout) {
  sockets_.poll(timeout, links_);
  if (since_tick_.seconds() >= std::chrono::duration<double>(kTick).count())
    links_.pass_time(std::exchange(since_tick_, {}).seconds());
}

void Endpoint::keep_alive() {
  std::unique_lock lock(mutex_);
  try {
    while (!closed_.wait_for(lock, kTick, [this] { return closing_; })) attend({});
  } catch (...) {
    failure_ = std::current_exception();
  }
}

}  // namespace congru
