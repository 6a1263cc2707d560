#include "comm/net/sockets.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <list>
#include <map>
#include <set>

#include "base/error.h"
#include "base/wording.h"
#include "comm/messages/codec.h"
#include "comm/net/addresses.h"
#include "comm/net/caller.h"
#include "comm/net/frames.h"
#include "comm/net/gate.h"
#include "comm/net/loans.h"
#include "comm/net/socket_tuning.h"

namespace congru {
namespace {

constexpr int kLingerMilliseconds = 500;  // For a process's last words.
constexpr int kMessagesEachTurn = 64;     // So that a busy socket starves no other.

// The frame shares the payload's bytes until ZeroMQ has written them.
zmq::message_t lend(const Payload& payload) {
  if (payload.bytes.empty()) return {};
  return {const_cast<std::byte*>(payload.bytes.data()), payload.bytes.size(),
          [](void* /*data*/, void* share) { delete static_cast<Payload*>(share); }, new Payload(payload)};
}

// No payload is empty, so an empty frame can announce the note of a loan.
MessageParts parts_of(const std::string& routing_id, const Frames& frames, const std::string& note = "") {
  MessageParts parts;
  if (!routing_id.empty()) parts.emplace_back(routing_id);
  parts.emplace_back(frames.fields);
  if (!note.empty()) {
    parts.emplace_back();
    parts.emplace_back(note);
  }
  for (const Payload& payload : frames.payloads) parts.push_back(lend(payload));
  for (const zmq::message_t& part : parts) {
    if (const auto size = static_cast<Index>(part.size()); size > Sockets::kLargestFrame) {
      throw Error(
          "cannot send {} in one part of a network message, since the limit is {}; raise train.slices or "
          "cluster.servers to make the messages smaller",
          in_units(size), in_units(Sockets::kLargestFrame));
    }
  }
  return parts;
}

Frames frames_of(std::span<zmq::message_t> parts, Borrower* borrower) {
  if (parts.empty()) return {};
  Frames frames{parts.front().to_string()};
  parts = parts.subspan(1);
  if (borrower != nullptr && parts.size() >= 2 && parts[0].empty()) {
    frames.payloads = borrower->borrow({parts[1].data<std::byte>(), parts[1].size()});
    parts = parts.subspan(2);
  }
  for (zmq::message_t& part : parts) {
    const auto owner = std::make_shared<zmq::message_t>(std::move(part));
    frames.payloads.push_back({owner, {owner->data<std::byte>(), owner->size()}});
  }
  return frames;
}

Index bytes_in(const Frames& frames) {
  Index bytes = 0;
  for (const Payload& payload : frames.payloads) bytes += std::ssize(payload.bytes);
  return bytes;
}

// Between a worker and a server, a link's first messages come before any tensor.
void tune_if_new(const Envelope& envelope, const zmq::message_t& frame) {
  const auto has_tensors = [](TaskId task) {
    return task.role == RoleKind::kWorker || task.role == RoleKind::kServer;
  };
  if (envelope.sequence == 0 && has_tensors(envelope.from.task) && has_tensors(envelope.to.task))
    tune_for_tensors(zmq_msg_get(frame.handle(), ZMQ_SRCFD));
}

}  // namespace

std::string local_endpoint(const std::string& path) { return "ipc://" + path; }
std::string remote_endpoint(const std::string& address, Index port) {
  return "tcp://" + with_port(address, port);
}

class Sockets::Open {
 public:
  struct Route {
    zmq::socket_t* listener;
    std::string routing_id;
  };

  Open(const Secret& secret, RunId run, Index threads)
      : context(static_cast<int>(threads), 1 << 14), gate(context, secret, run) {}
  Open(const Open&) = delete;
  ~Open() { ::close(alarm); }

  zmq::socket_t make(zmq::socket_type type) {
    constexpr int kCurveOverhead = 64;
    zmq::socket_t socket(context, type);
    socket.set(zmq::sockopt::linger, kLingerMilliseconds);
    socket.set(zmq::sockopt::sndhwm, 0);
    socket.set(zmq::sockopt::rcvhwm, 0);
    socket.set(zmq::sockopt::maxmsgsize, kLargestFrame + kCurveOverhead);
    socket.set(zmq::sockopt::backlog, static_cast<int>(4 * kMostTasks));
    if (type == zmq::socket_type::router) socket.set(zmq::sockopt::router_mandatory, true);
    return socket;
  }

  void watch_handshakes(zmq::socket_t& listener) {
    constexpr const char* kEvents = "inproc://handshakes";
    zmq_socket_monitor(listener.handle(), kEvents,
                       ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL | ZMQ_EVENT_HANDSHAKE_FAILED_AUTH);
    handshakes = zmq::socket_t(context, zmq::socket_type::pair);
    handshakes.set(zmq::sockopt::linger, 0);
    // A full queue would stop ZeroMQ's own thread.
    handshakes.set(zmq::sockopt::rcvhwm, 0);
    handshakes.connect(kEvents);
  }

  void count_bytes(const MessageParts& parts) {
    for (const zmq::message_t& part : parts) bytes_moved += static_cast<Index>(part.size());
  }

  bool send(zmq::socket_t& socket, const std::string& routing_id, const Envelope& envelope) {
    Frames frames = encode_apart(envelope);
    std::string note;
    if (heap && !frames.payloads.empty() && near.contains(envelope.to.task)) {
      const Index bytes = bytes_in(frames);
      note = lenders.try_emplace(envelope.to.task, heap).first->second.lend(frames.payloads);
      bytes_moved += bytes - bytes_in(frames);
    }
    join_if_small(frames.payloads);
    MessageParts parts = parts_of(routing_id, frames, note);
    count_bytes(parts);
    return send_parts(socket, parts);
  }

  Envelope decode_counting(std::span<zmq::message_t> parts, Borrower* borrower) {
    bytes_moved += parts.empty() ? 0 : static_cast<Index>(parts.front().size());
    const Frames frames = frames_of(parts, borrower);
    bytes_moved += bytes_in(frames);
    return decode(frames);
  }

  void reclaim_loans() {
    for (auto& [peer, lender] : lenders) lender.reclaim();
    closed_lenders.remove_if([](Lender& lender) { return lender.is_settled(); });
  }

  void read_listener(zmq::socket_t& listener, Links& links) {
    MessageParts parts;
    for (int count = 0; count < kMessagesEachTurn && !(parts = receive_parts(listener)).empty(); ++count) {
      std::string routing_id = parts.front().to_string();
      const bool is_local = &listener == local_listener;
      try {
        Envelope envelope =
            decode_counting(std::span(parts).subspan(1), is_local ? &borrowers[routing_id] : nullptr);
        tune_if_new(envelope, parts[1]);
        const TaskId from = envelope.from.task;
        if (!links.arrive(std::move(envelope))) {
          borrowers.erase(routing_id);
          continue;
        }
        routes[from] = {&listener, std::move(routing_id)};
        if (is_local) near.insert(from);
      } catch (const Error& error) {
        refusal = error.what();
        MessageParts answer = parts_of(parts.front().to_string(), version_frames());
        send_parts(listener, answer);
      }
    }
  }

  // An arrival may hang up on the peer, so the socket is looked for each time.
  void read_caller(TaskId peer, Links& links) {
    for (int count = 0; count < kMessagesEachTurn && callers.contains(peer); ++count) {
      MessageParts parts = receive_parts(callers.at(peer).socket());
      if (parts.empty()) return;
      try {
        Envelope envelope = decode_counting(parts, near.contains(peer) ? &borrowers[peer.name()] : nullptr);
        tune_if_new(envelope, parts.front());
        links.arrive(std::move(envelope));
      } catch (const Error& error) {
        links.doom(peer, error.what());
      }
    }
  }

  zmq::context_t context;
  Gate gate;
  zmq::socket_t handshakes;
  std::list<zmq::socket_t> listeners;
  std::map<TaskId, Caller> callers;
  Index calls_made = 0;
  std::map<TaskId, Route> routes;
  std::optional<std::string> refusal;
  std::vector<zmq::pollitem_t> polled;
  std::vector<TaskId> readable;
  Index bytes_moved = 0;
  int alarm = ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

  std::shared_ptr<SharedHeap> heap = SharedHeap::make();
  zmq::socket_t* local_listener = nullptr;
  std::set<TaskId> near;
  std::map<TaskId, Lender> lenders;
  std::list<Lender> closed_lenders;
  std::map<std::string, Borrower>
      borrowers;  // By a caller's name, or by a routing id, which begins with a zero.
};

Sockets::Sockets(const Secret& secret, RunId run, Index threads)
    : open_(std::make_unique<Open>(secret, run, threads)) {}

Sockets::~Sockets() {
  for (zmq::socket_t& listener : open_->listeners) zmq_socket_monitor(listener.handle(), nullptr, 0);
}

void Sockets::listen_locally(const std::string& path) {
  try {
    open_->local_listener = &open_->listeners.emplace_back(open_->make(zmq::socket_type::router));
    open_->local_listener->bind(local_endpoint(path));
  } catch (const zmq::error_t& error) {
    throw Error("cannot listen at {}: {}", path, error.what());
  }
}

Index Sockets::listen_remotely(const std::string& interface, Range ports, bool encrypt) {
  zmq::socket_t& listener = open_->listeners.emplace_back(open_->make(zmq::socket_type::router));
  listener.set(zmq::sockopt::ipv6, interface.empty() || interface.find(':') != std::string::npos);
  open_->gate.guard(listener, encrypt);
  open_->watch_handshakes(listener);
  for (Index port = ports.first; port < ports.first + std::max<Index>(1, ports.count); ++port) {
    try {
      listener.bind(remote_endpoint(interface.empty() ? "*" : interface, port));
      const std::string bound = listener.get(zmq::sockopt::last_endpoint);
      return std::stoi(bound.substr(bound.rfind(':') + 1));
    } catch (const zmq::error_t& error) {
      if (error.num() != EADDRINUSE) {
        throw Error(
            "cannot listen at {}: {}; set cluster.listen to an address of this host, as in 10.0.0.1:7000 or "
            "[fd00::1]:7000, or change cluster.ports",
            with_port(interface.empty() ? "*" : interface, port), error.what());
      }
    }
  }
  throw Error("{} in use; stop the program that listens there, or change cluster.listen or cluster.ports",
              ports.count > 1 ? fmt::format("every port from {} to {} is", ports.first, ports.end() - 1)
                              : fmt::format("port {} is", ports.first));
}

void Sockets::dial(TaskId peer, const std::string& endpoint, bool encrypt) {
  hang_up(peer);
  try {
    zmq::socket_t& socket =
        open_->callers
            .try_emplace(peer, open_->context, open_->make(zmq::socket_type::dealer), ++open_->calls_made)
            .first->second.socket();
    if (endpoint.starts_with("tcp:")) {
      socket.set(zmq::sockopt::ipv6, endpoint.find('[') != std::string::npos);
      open_->gate.vouch_for(socket, encrypt);
    } else {
      open_->near.insert(peer);
    }
    socket.connect(endpoint);
  } catch (const zmq::error_t& error) {
    hang_up(peer);
    throw Error("cannot connect to {} at {}: {}", peer.name(), endpoint, error.what());
  }
}

bool Sockets::transmit(const Envelope& envelope) {
  if (const auto caller = open_->callers.find(envelope.to.task); caller != open_->callers.end())
    return !caller->second.has_closed() && open_->send(caller->second.socket(), {}, envelope);
  const auto route = open_->routes.find(envelope.to.task);
  return route != open_->routes.end() &&
         open_->send(*route->second.listener, route->second.routing_id, envelope);
}

Index Sockets::bytes_moved() const { return open_->bytes_moved; }

bool Sockets::is_near(TaskId peer) const { return open_->near.contains(peer); }
Allocator* Sockets::shared_heap() const { return open_->heap.get(); }
void Sockets::wake() const { ::eventfd_write(open_->alarm, 1); }

void Sockets::hang_up(TaskId peer) {
  if (const auto route = open_->routes.extract(peer)) open_->borrowers.erase(route.mapped().routing_id);
  open_->borrowers.erase(peer.name());
  open_->near.erase(peer);
  // The peer may not know yet, and go on reading what it has borrowed.
  if (auto lender = open_->lenders.extract(peer)) open_->closed_lenders.push_back(std::move(lender.mapped()));
  if (auto caller = open_->callers.extract(peer)) caller.mapped().drop_unsent_messages();
}

void Sockets::poll(std::chrono::milliseconds timeout, Links& links) {
  Open& open = *open_;
  const auto watch = [&](zmq::socket_t& socket) {
    open.polled.push_back({socket.handle(), 0, ZMQ_POLLIN, 0});
  };
  open.polled.clear();
  for (auto& caller : open.callers) watch(caller.second.socket());
  for (zmq::socket_t& listener : open.listeners) watch(listener);
  if (open.handshakes) {
    watch(open.gate.requests());
    watch(open.handshakes);
  }
  open.polled.push_back({nullptr, open.alarm, ZMQ_POLLIN, 0});
  if (uninterrupted([&] { return zmq::poll(open.polled, timeout); }) == 0) return open.reclaim_loans();
  if (eventfd_t count = 0; open.polled.back().revents != 0) ::eventfd_read(open.alarm, &count);

  auto item = open.polled.begin();
  const auto next_is_readable = [&] { return (item++)->revents != 0; };
  open.readable.clear();
  for (const auto& caller : open.callers) {
    if (next_is_readable()) open.readable.push_back(caller.first);
  }
  for (const TaskId peer : open.readable) open.read_caller(peer, links);
  for (zmq::socket_t& listener : open.listeners) {
    if (next_is_readable()) open.read_listener(listener, links);
  }
  // After the messages, since a peer returns a loan before it says what depends on that.
  open.reclaim_loans();
  if (!open.handshakes) return;
  if (next_is_readable()) open.gate.answer();
  if (!next_is_readable()) return;
  while (!receive_parts(open.handshakes).empty()) open.refusal = "it does not have this job's secret";
}

std::optional<std::string> Sockets::take_refusal() { return std::exchange(open_->refusal, std::nullopt); }

}  // namespace congru
