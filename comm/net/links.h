#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>

#include "comm/messages/role.h"

namespace congru {

// What carries envelopes. It may lose, repeat or delay them.
class Transport {
 public:
  virtual ~Transport() = default;
  // Returns false if the connection is known to be closed.
  virtual bool transmit(const Envelope& envelope) = 0;
  virtual void hang_up(TaskId peer) = 0;
};

struct Incoming {
  TaskId from;
  Message message;
};

// One process's links. A role gets each peer's messages once and in order, until a gap, a silence or a closed
// connection ends them with a `Lost`. It knows neither sockets nor a clock.
class Links final : public Network {
 public:
  // Why a link whose peer never answered was closed.
  static constexpr std::string_view kRejected = "it closed the connection without an answer";

  Links(RunId run, Peer self, Transport& transport) : run_(run), self_(self), transport_(transport) {}

  void send(TaskId to, Message message) override;
  void progressed() override { ++progress_; }
  void connect(const Contact& contact) override;
  void disconnect(Peer peer) override;
  void enter(Index generation) override { generation_ = generation; }
  void set_deadlines(Deadlines deadlines) override { deadlines_ = deadlines; }

  bool knows(Peer peer) const;
  // Returns false if it is from a stranger, or from a peer that is given up.
  bool arrive(Envelope envelope);
  // Loses the peer shortly, which leaves time for its last messages and for a better account of its end.
  void doom(TaskId peer, std::string how);
  void pass_time(double seconds);
  std::optional<Incoming> next();

 private:
  struct Link {
    Index incarnation = 0;
    bool open = true;
    Index sent = 0;
    Index received = 0;
    Index progress = 0;
    double since_sent = 0;
    double since_received = 0;
    double since_progress = 0;
    std::string doom;
    double since_doomed = 0;
  };

  Link* link_for(const Envelope& envelope);
  std::optional<std::string> fault_of(TaskId peer, const Link& link) const;
  void lose(TaskId peer, Link& link, std::string how);

  RunId run_;
  Peer self_;
  Transport& transport_;
  Deadlines deadlines_;
  Index generation_ = 0;
  Index progress_ = 0;
  std::map<TaskId, Link> links_;
  std::deque<Envelope> inbox_;
};

}  // namespace congru
