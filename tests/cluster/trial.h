#pragma once

#include <algorithm>
#include <array>
#include <csignal>

#include "base/error.h"
#include "base/process.h"
#include "tests/cluster/simulation.h"
#include "tests/support/sandbox.h"

namespace congru::test {

constexpr unsigned kSeedParts = 4;

// A share of the seeds. SIMULATION_SEEDS sets how many there are in all.
inline std::vector<unsigned> seeds_of_part(unsigned part, unsigned one_in) {
  const std::string given = environment("SIMULATION_SEEDS");
  std::vector<unsigned> own;
  for (unsigned seed = part; seed < (given.empty() ? 400 : std::stoul(given)) / one_in; seed += kSeedParts)
    own.push_back(seed);
  return own;
}

// None, too little for one update, or all that is wanted.
inline RunSpec with_room_for_saves(RunSpec run, unsigned seed) {
  for (PlacedTask& task : run.plan.tasks)
    task.save_bytes = std::array<Index, 3>{0, 2000, task.save_bytes}[seed % 11 % 3];
  return run;
}

enum class Fault {
  kKillWorker,
  kFreezeWorker,
  kLoseMessage,
  kKillServer,
  kFreezeServer,
  kDamageCheckpointAndKillServer,
  kKillScheduler,
  kFreezeScheduler,
  kInterrupt,
  kKillHost,
  kAddHost,
  kIsolateHost,
  kCutTwoHosts,
  kCount
};

// Strikes when so many messages of one kind have been sent.
struct Trap {
  std::size_t kind = 0;
  Index countdown = 0;
  Fault fault{};
  bool done = false;
};

// A run with up to three faults, which its seed chooses.
class Trial {
 public:
  // A `longer` run has that many times the messages.
  Trial(const RunSpec& run, unsigned seed, Path checkpoints, const SimulatedRank::Main& rank_main = {},
        Index longer = 1)
      : run_(run),
        checkpoints_(std::move(checkpoints)),
        random_(seed),
        simulation_(run, log, seed, rank_main) {
    // A kind of message, and about how many of it a small run has.
    std::vector<std::pair<Message, Index>> phases{
        {Offer{}, 2},     {Spawn{}, 3},    {Hello{}, 3}, {Start{}, 6},    {Probe{}, 4},
        {Ready{}, 6},     {Compute{}, 31}, {Pull{}, 32}, {Weights{}, 32}, {Push{}, 32},
        {Computed{}, 31}, {Summed{}, 6},   {Apply{}, 6}, {Save{}, 2},     {Saved{}, 2}};
    if (rank_main) {
      std::erase_if(phases, [](const auto& phase) { return std::holds_alternative<Probe>(phase.first); });
      phases.insert(phases.end(), {{Declare{}, 3},
                                   {Assign{}, 2},
                                   {Call{}, 14},
                                   {Reply{}, 12},
                                   {Flush{}, 10},
                                   {LoopOver{}, 4},
                                   {CheckFolder{}, 2}});
    }
    for (Index count = 1 + below(3); count > 0; --count) {
      const auto& [message, usual] = phases[below(std::ssize(phases))];
      traps_.push_back({message.index(), 1 + below(usual * (longer > 1 && usual > 3 ? longer : 1)),
                        static_cast<Fault>(below(static_cast<Index>(Fault::kCount)))});
    }
    simulation_.tap = [this](const Envelope& envelope) { return watch(envelope); };
  }

  // Resumes as a user would, until the run is finished and no process is left.
  void run() {
    while (!simulation_.finished()) {
      for (Trap& trap : traps_) {
        if (trap.countdown <= 0 && is_possible(trap.fault) && !std::exchange(trap.done, true))
          strike(trap.fault);
      }
      try {
        simulation_.step();
      } catch (const Error& error) {
        failures.emplace_back(fmt::format("{}{}", training_began_ ? "" : "at the start: ", error.what()));
        simulation_.restart_scheduler();
      }
      const Coordinator* coordinator = simulation_.coordinator();
      if (coordinator != nullptr && coordinator->stopped() && !simulation_.finished())
        simulation_.restart_scheduler();
      if (simulation_.coordinator() == nullptr) training_began_ = false;
    }
    simulation_.wind_down();
  }

  bool only(Fault last) const {
    return std::ranges::all_of(traps_, [&](const Trap& trap) { return !trap.done || trap.fault <= last; });
  }

  EventLog log;
  std::vector<std::string> failures;
  Index updates_during_saves = 0;
  std::function<void(const Envelope&)> observe = [](const Envelope& /*envelope*/) {};

 private:
  Index below(Index limit) { return static_cast<Index>(random_() % limit); }

  bool watch(const Envelope& envelope) {
    observe(envelope);
    training_began_ |= std::holds_alternative<Compute>(envelope.message);
    if (std::holds_alternative<Apply>(envelope.message) && simulation_.coordinator()->saving())
      ++updates_during_saves;
    bool delivered = true;
    for (Trap& trap : traps_) {
      if (trap.kind == envelope.message.index() && --trap.countdown == 0 && trap.fault == Fault::kLoseMessage)
        delivered = false;
    }
    return delivered;
  }

  // Damage that comes between the whole check of a checkpoint and its loading ends the run.
  bool is_possible(Fault fault) {
    const Coordinator* coordinator = simulation_.coordinator();
    return fault != Fault::kDamageCheckpointAndKillServer ||
           (coordinator != nullptr && coordinator->ready() && coordinator->steps_saved() > 0);
  }

  void strike(Fault fault) {
    const TaskId worker = worker_id(below(run_.job.cluster.workers));
    const TaskId server = server_id(below(run_.job.cluster.servers));
    const auto any_host = [&] { return run_.plan.hosts[below(std::ssize(run_.plan.hosts))].name; };
    // Well within the timeout, about as long, or far beyond it.
    const double seconds = std::array{0.7, 2.0, 3.0, 8.0}[below(4)];
    switch (fault) {
      case Fault::kKillWorker:
        return simulation_.kill(worker);
      case Fault::kFreezeWorker:
        return simulation_.freeze(worker, seconds);
      case Fault::kKillServer:
        return simulation_.kill(server);
      case Fault::kFreezeServer:
        return simulation_.freeze(server, seconds);
      case Fault::kDamageCheckpointAndKillServer:
        damage_newest_checkpoint(checkpoints_);
        return simulation_.kill(server);
      case Fault::kKillScheduler:
        return simulation_.restart_scheduler();
      case Fault::kFreezeScheduler:
        return simulation_.freeze(kScheduler, seconds);
      case Fault::kInterrupt:
        if (Coordinator* coordinator = simulation_.coordinator()) coordinator->interrupt(SIGINT);
        return;
      case Fault::kKillHost: {
        const std::string host = any_host();
        return simulation_.kill_host(host, host != "a" && seconds > 5 ? 1e9 : seconds);
      }
      case Fault::kAddHost:
        return simulation_.add_host({fmt::format("new {}", below(1000))});
      case Fault::kIsolateHost:
        return simulation_.partition(any_host(), "", seconds);
      case Fault::kCutTwoHosts:
        return simulation_.partition("b", "c", seconds);
      default:
        return;
    }
  }

  const RunSpec& run_;
  Path checkpoints_;
  bool training_began_ = false;
  std::mt19937 random_;
  std::vector<Trap> traps_;
  Simulation simulation_;
};

}  // namespace congru::test
