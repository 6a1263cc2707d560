#pragma once

#include <cerrno>
#include <optional>
#include <span>
#include <vector>
#include <zmq.hpp>

// ZeroMQ's calls, for whole messages and without waiting.

namespace congru {

using MessageParts = std::vector<zmq::message_t>;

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

// Returns false if the peer's connection is closed.
inline bool send_parts(zmq::socket_t& socket, MessageParts& parts) {
  try {
    for (zmq::message_t& part : parts) {
      const auto more = &part == &parts.back() ? zmq::send_flags::none : zmq::send_flags::sndmore;
      if (!uninterrupted([&] { return socket.send(part, more | zmq::send_flags::dontwait); })) return false;
    }
    return true;
  } catch (const zmq::error_t& error) {
    if (error.num() != EHOSTUNREACH) throw;
    return false;
  }
}

// Empty if no message is there.
inline MessageParts receive_parts(zmq::socket_t& socket) {
  MessageParts parts;
  do {
    zmq::message_t part;
    if (!uninterrupted([&] { return socket.recv(part, zmq::recv_flags::dontwait); })) return {};
    parts.push_back(std::move(part));
  } while (parts.back().more());
  return parts;
}

}  // namespace congru
