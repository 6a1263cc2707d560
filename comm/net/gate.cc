#include "comm/net/gate.h"

#include "base/error.h"
#include "comm/net/frames.h"

namespace congru {
namespace {

constexpr const char* kDomain = "congru";
constexpr int kEnforceDomain = 93;  // ZMQ_ZAP_ENFORCE_DOMAIN, which libzmq 4.3 has but does not declare.

// The frames of a ZAP request, after the routing id and the empty frame.
enum Request : std::size_t { kVersion = 2, kId, kMechanism = 7, kFirstCredential };

}  // namespace

Gate::Gate(zmq::context_t& context, const Secret& secret, RunId run)
    : listener_(secret.listener_keys()),
      caller_(secret.caller_keys()),
      password_(secret.password(run)),
      requests_(context, zmq::socket_type::router) {
  requests_.set(zmq::sockopt::linger, 0);
  requests_.bind("inproc://zeromq.zap.01");
}

void Gate::guard(zmq::socket_t& listener, bool encrypt) const {
  const int enforce = 1;
  expect(zmq_setsockopt(listener.handle(), kEnforceDomain, &enforce, sizeof enforce) == 0,
         "a libzmq that can insist on authentication");
  listener.set(zmq::sockopt::zap_domain, kDomain);
  if (!encrypt) return listener.set(zmq::sockopt::plain_server, true);
  listener.set(zmq::sockopt::curve_server, true);
  listener.set(zmq::sockopt::curve_secretkey, zmq::buffer(listener_.hidden));
}

void Gate::vouch_for(zmq::socket_t& caller, bool encrypt) const {
  if (encrypt) {
    caller.set(zmq::sockopt::curve_serverkey, zmq::buffer(listener_.open));
    caller.set(zmq::sockopt::curve_publickey, zmq::buffer(caller_.open));
    caller.set(zmq::sockopt::curve_secretkey, zmq::buffer(caller_.hidden));
  } else {
    caller.set(zmq::sockopt::plain_username, kDomain);
    caller.set(zmq::sockopt::plain_password, zmq::buffer(password_));
  }
}

void Gate::answer() {
  for (MessageParts request; (request = receive_parts(requests_)).size() > kFirstCredential;) {
    const std::string_view mechanism = request[kMechanism].to_string_view();
    const std::string_view offered = request.back().to_string_view();
    const bool admitted = (mechanism == "CURVE" && Secret::matches(caller_.open, offered)) ||
                          (mechanism == "PLAIN" && Secret::matches(password_, offered));
    request.resize(kId + 1);
    request.emplace_back(std::string_view(admitted ? "200" : "400"));
    request.resize(request.size() + 3);  // No text, user id or metadata.
    send_parts(requests_, request);
  }
}

}  // namespace congru
