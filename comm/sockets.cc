#include "comm/sockets.h"

#include <cerrno>
#include <deque>
#include <map>
#include <zmq.hpp>

#include "comm/codec.h"
#include "ops/error.h"

namespace congru {
namespace {

// cppzmq throws when a signal interrupts a call, and stopping and continuing a process is enough for that.
template <class Call>
auto uninterrupted(const Call& call) {
  while (true) {
    try {
      return call();
    } catch (const zmq::error_t& error) {
      if (error.num() != EINTR) throw;
    }
  }
}

void send_frame(zmq::socket_t& socket, zmq::message_t frame, bool more) {
  uninterrupted([&] { return socket.send(frame, more ? zmq::send_flags::sndmore : zmq::send_flags::none); });
}

zmq::message_t receive_frame(zmq::socket_t& socket) {
  zmq::message_t frame;
  uninterrupted([&] { return socket.recv(frame); });
  return frame;
}

// The frame shares the payload's bytes until ZeroMQ has written them.
zmq::message_t lend(const Payload& payload) {
  if (payload.bytes.empty()) return {};
  return {const_cast<std::byte*>(payload.bytes.data()), payload.bytes.size(),
          [](void* /*data*/, void* share) { delete static_cast<Payload*>(share); }, new Payload(payload)};
}

Envelope receive_envelope(zmq::socket_t& socket) {
  const zmq::message_t fields = receive_frame(socket);
  Frames frames{fields.to_string()};
  for (bool more = fields.more(); more;) {
    const auto frame = std::make_shared<zmq::message_t>(receive_frame(socket));
    frames.payloads.push_back({frame, {frame->data<std::byte>(), frame->size()}});
    more = frame->more();
  }
  return decode(frames);
}

}  // namespace

struct Sockets::Links {
  struct Route {
    zmq::socket_t* socket;
    std::string routing_id;  // Of a peer that connected to the listener.
  };

  zmq::socket_t& add(zmq::socket_type type) {
    zmq::socket_t& socket = sockets.emplace_back(context, type);
    socket.set(zmq::sockopt::linger, 0);
    socket.set(zmq::sockopt::sndhwm, 0);
    socket.set(zmq::sockopt::rcvhwm, 0);
    polled.push_back({socket.handle(), 0, ZMQ_POLLIN, 0});
    return socket;
  }

  zmq::context_t context{1, 1 << 14};
  std::deque<zmq::socket_t> sockets;
  zmq::socket_t* listener = nullptr;
  std::vector<zmq::pollitem_t> polled;
  std::size_t turn = 0;  // Sockets take turns, so that a busy one starves no other.
  std::map<TaskId, Route> routes;
};

Sockets::Sockets(TaskId self) : self_(self), links_(std::make_unique<Links>()) {}

Sockets::~Sockets() = default;

void Sockets::listen(const std::string& address) {
  try {
    links_->listener = &links_->add(zmq::socket_type::router);
    links_->listener->bind(address);
  } catch (const zmq::error_t& error) {
    throw Error("cannot listen at {}: {}", address, error.what());
  }
}

void Sockets::connect(TaskId peer, const std::string& address) {
  try {
    zmq::socket_t& socket = links_->add(zmq::socket_type::dealer);
    socket.connect(address);
    links_->routes[peer] = {&socket, {}};
  } catch (const zmq::error_t& error) {
    throw Error("cannot connect to {} at {}: {}", peer.name(), address, error.what());
  }
}

void Sockets::send(TaskId to, Message message) {
  const auto found = links_->routes.find(to);
  if (found == links_->routes.end()) throw Error("{} has no link to {}", self_.name(), to.name());
  const auto& [socket, routing_id] = found->second;
  const Frames frames = encode({self_, std::move(message)});
  if (socket == links_->listener) send_frame(*socket, zmq::message_t(routing_id), true);
  send_frame(*socket, zmq::message_t(frames.fields), !frames.payloads.empty());
  for (const Payload& payload : frames.payloads) {
    send_frame(*socket, lend(payload), &payload != &frames.payloads.back());
  }
}

std::optional<Envelope> Sockets::receive(std::chrono::milliseconds timeout) {
  Links& links = *links_;
  if (uninterrupted([&] { return zmq::poll(links.polled, timeout); }) == 0) return std::nullopt;
  do {
    links.turn = (links.turn + 1) % links.polled.size();
  } while (links.polled[links.turn].revents == 0);

  zmq::socket_t& socket = links.sockets[links.turn];
  if (&socket != links.listener) return receive_envelope(socket);
  const zmq::message_t routing_id = receive_frame(socket);
  if (!routing_id.more()) return std::nullopt;
  Envelope envelope = receive_envelope(socket);
  // Heartbeats come over a link of their own, which nobody reads.
  if (!std::holds_alternative<Heartbeat>(envelope.message)) {
    links.routes[envelope.from] = {&socket, routing_id.to_string()};
  }
  return envelope;
}

}  // namespace congru
