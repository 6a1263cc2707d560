#pragma once

#include <zmq.hpp>

#include "comm/net/secret.h"

namespace congru {

// Keeps those without the secret off a context's TCP sockets: with CURVE, or else with a password.
class Gate {
 public:
  Gate(zmq::context_t& context, const Secret& secret, RunId run);

  // Before it binds. Should the gate be gone, the socket admits nobody.
  void guard(zmq::socket_t& listener, bool encrypt) const;
  // Before it connects.
  void vouch_for(zmq::socket_t& caller, bool encrypt) const;

  // Handshakes wait until `answer` is called, which is due when this is readable.
  zmq::socket_t& requests() { return requests_; }
  void answer();

 private:
  Secret::KeyPair listener_;
  Secret::KeyPair caller_;
  Secret::Key password_;
  zmq::socket_t requests_;
};

}  // namespace congru
