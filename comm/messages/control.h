#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "job/task_id.h"

// The messages that bring a cluster up, watch it and take it down. They hold in any generation.

namespace congru {

// Drawn at each start of the scheduler. An agent that has yet to hear from it has 0.
using RunId = std::uint64_t;

// Where a process listens.
struct Address {
  std::string socket;              // For those that share its folder.
  std::vector<std::string> hosts;  // For the others, best first.
  Index port = 0;
};
struct Contact {
  Peer peer;
  Address address;
};

// After a longer gap it is this process that was not listening, as after Ctrl-Z, which counts against nobody.
constexpr double kLongestTick = 0.25;

struct Deadlines {
  double silence_seconds = 10;
  double stall_seconds = 600;
};

// How the tasks of one host make their links.
struct LinkSettings {
  Deadlines deadlines;
  bool between_hosts = false;
  bool encrypt = true;
  Range ports;
  std::string interface;               // To listen on. Empty means all.
  std::vector<std::string> addresses;  // To announce. If the scheduler names none, the agent finds them.
};

// Of a link itself. `Lost` never travels: it is the last that a role gets from a peer.

struct Heartbeat {};
struct Lost {
  Index incarnation = 0;
  std::string how;
};

// An agent to the scheduler.

struct Join {
  std::string host;
  std::string version;
  Index agents = 1;               // That its launcher started together.
  std::string scheduler_address;  // At which it has reached the scheduler, if that is on another host.
};
// Where a rank may listen for the others, as torch.distributed's rank 0 does.
struct MeetingPoint {
  std::string address;
  Index port = 0;
};
struct Offer {
  Host found;
  std::string problem;  // Why the host cannot serve, if it cannot.
  MeetingPoint meeting_point;
};
struct Exited {
  Peer peer;
  std::string how;
  enum Status : std::uint8_t { kKilled, kFailed, kSucceeded } status = kKilled;
};
// Whole lines that a user's program has printed.
struct Printed {
  TaskId task;
  bool to_errors = false;
  std::string lines;
};
struct Signalled {
  Index signal = 0;
};
struct Leave {};

// The scheduler to an agent.

struct Welcome {
  RunId run = 0;
  std::string run_folder;
  DeviceChoice device = DeviceChoice::kAuto;
  LinkSettings link_settings;
  bool needs_folder = true;                              // A user's program has only its logs there.
  std::map<std::string, std::string> storage_variables;  // For a host that has none of its own.
  std::string spill_folder;
};
// For a worker that is the user's own program. Which program, only the agent's command line says.
struct RankSetup {
  Index workers = 1;
  std::vector<Index> gpus;  // Its own, as the agent numbers them.
  Index threads = 1;
  std::string working_folder;
  std::optional<std::vector<Index>> visible_gpus;  // Its own, or one that it shares. By default, the agent's.
  Index local_rank = 0;
  Index local_workers = 1;
  MeetingPoint meeting_point;  // On the host of rank 0.
};
struct Spawn {
  Peer peer;
  std::optional<RankSetup> rank;
  Index socket_threads = 1;  // They copy, encrypt and decrypt.
};
struct Kill {
  TaskId task;
  std::optional<Index> signal;  // Instead, for a user's program to handle.
};
struct Dismiss {
  Index status = 0;  // To exit with.
  std::string reason;
};

// An agent to a task that it starts, on standard input.
struct Assignment {
  std::string secret;
  std::string scheduler;  // A ZeroMQ endpoint.
  std::string socket_folder;
  Index agent_pid = 0;
  LinkSettings link_settings;
  std::optional<RankSetup> rank;
  Index socket_threads = 1;
};

// Between a task and the scheduler.

struct Hello {
  Index pid = 0;
  Address address;  // Of a server.
};
struct Failed {
  std::string reason;
};
struct Unreachable {
  Peer peer;
  std::string how;
};
struct Stop {};

// A worker sends this to each server, which sends it back.
struct Probe {};

}  // namespace congru
