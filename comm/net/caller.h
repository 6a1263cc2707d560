#pragma once

#include <fmt/format.h>

#include <string>
#include <zmq.hpp>

#include "base/index.h"

namespace congru {

// The socket of one link to a peer that listens, and ZeroMQ's news of its connection.
class Caller {
 public:
  // No other Caller of the context has had this `number`.
  Caller(zmq::context_t& context, zmq::socket_t socket, Index number)
      : socket_(std::move(socket)), events_(context, zmq::socket_type::pair) {
    // If ZeroMQ may not reconnect at all, it throws away what has arrived from a peer that then closes. So it
    // may, but long after the link is given up.
    constexpr int kDayInMilliseconds = 24 * 60 * 60 * 1000;
    socket_.set(zmq::sockopt::reconnect_ivl, kDayInMilliseconds);
    const std::string address = fmt::format("inproc://caller-{}", number);
    if (zmq_socket_monitor(socket_.handle(), address.c_str(), ZMQ_EVENT_DISCONNECTED) != 0)
      throw zmq::error_t();
    events_.set(zmq::sockopt::linger, 0);
    events_.connect(address);
  }
  Caller(const Caller&) = delete;
  ~Caller() {
    if (has_closed()) drop_unsent_messages();
    // An event that nobody can take would stop ZeroMQ's own thread.
    zmq_socket_monitor(socket_.handle(), nullptr, 0);
  }

  zmq::socket_t& socket() { return socket_; }
  bool has_closed() noexcept {
    closed_ = closed_ || zmq_recv(events_.handle(), nullptr, 0, ZMQ_DONTWAIT) >= 0;
    return closed_;
  }
  void drop_unsent_messages() noexcept {
    const int linger = 0;
    zmq_setsockopt(socket_.handle(), ZMQ_LINGER, &linger, sizeof linger);
  }

 private:
  zmq::socket_t socket_;
  zmq::socket_t events_;
  bool closed_ = false;
};

}  // namespace congru
