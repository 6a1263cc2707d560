#include <algorithm>
#include <array>
#include <csignal>

#include "base/error.h"
#include "base/process.h"
#include "tests/cluster/simulated_job.h"

// Seeded faults at every phase of start-up, of a step and of a checkpoint. SIMULATION_SEEDS sets how many.

namespace congru::test {
namespace {

constexpr unsigned kParts = 4;

enum class Fault {
  kKillWorker,
  kFreezeWorker,
  kLoseMessage,
  kKillServer,
  kFreezeServer,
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

class Trial {
 public:
  Trial(const RunSpec& run, unsigned seed) : run_(run), random_(seed), simulation_(run, log, seed) {
    // A kind of message, and about how many of it a small run has.
    const std::vector<std::pair<Message, Index>> phases{
        {Offer{}, 2},     {Spawn{}, 3},    {Hello{}, 3}, {Start{}, 6},    {Probe{}, 4},
        {Ready{}, 6},     {Compute{}, 31}, {Pull{}, 32}, {Weights{}, 32}, {Push{}, 32},
        {Computed{}, 31}, {Summed{}, 6},   {Apply{}, 6}, {Save{}, 2},     {Saved{}, 2}};
    for (Index count = 1 + below(3); count > 0; --count) {
      const auto& [message, usual] = phases[below(std::ssize(phases))];
      traps_.push_back(
          {message.index(), 1 + below(usual), static_cast<Fault>(below(static_cast<Index>(Fault::kCount)))});
    }
    simulation_.tap = [this](const Envelope& envelope) { return watch(envelope); };
  }

  // Resumes as a user would, until the run is finished and no process is left.
  void run() {
    while (simulation_.scheduler() == nullptr || !simulation_.scheduler()->finished()) {
      for (Trap& trap : traps_) {
        if (trap.countdown <= 0 && !std::exchange(trap.done, true)) strike(trap.fault);
      }
      try {
        simulation_.step();
      } catch (const Error& error) {
        failures.emplace_back(error.what());
        simulation_.restart_scheduler();
      }
      const Scheduler* scheduler = simulation_.scheduler();
      if (scheduler != nullptr && scheduler->stopped() && !scheduler->finished())
        simulation_.restart_scheduler();
    }
    simulation_.wind_down();
  }

  bool only(Fault last) const {
    return std::ranges::all_of(traps_, [&](const Trap& trap) { return !trap.done || trap.fault <= last; });
  }

  EventLog log;
  std::vector<std::string> failures;
  std::function<void(const Envelope&)> observe = [](const Envelope& /*envelope*/) {};

 private:
  Index below(Index limit) { return static_cast<Index>(random_() % limit); }

  bool watch(const Envelope& envelope) {
    observe(envelope);
    bool delivered = true;
    for (Trap& trap : traps_) {
      if (trap.kind == envelope.message.index() && --trap.countdown == 0 && trap.fault == Fault::kLoseMessage)
        delivered = false;
    }
    return delivered;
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
      case Fault::kKillScheduler:
        return simulation_.restart_scheduler();
      case Fault::kFreezeScheduler:
        return simulation_.freeze(kScheduler, seconds);
      case Fault::kInterrupt:
        if (Scheduler* scheduler = simulation_.scheduler()) scheduler->interrupt(SIGINT);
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
  std::mt19937 random_;
  std::vector<Trap> traps_;
  Simulation simulation_;
};

class Faults : public SimulatedJob, public testing::WithParamInterface<unsigned> {
 protected:
  std::vector<unsigned> seeds(unsigned one_in) const {
    const std::string given = environment("SIMULATION_SEEDS");
    std::vector<unsigned> own;
    for (unsigned seed = GetParam(); seed < (given.empty() ? 400 : std::stoul(given)) / one_in;
         seed += kParts)
      own.push_back(seed);
    return own;
  }
  RunSpec cluster_for(unsigned seed) { return spec(1 + seed / 4 % 4, 1 + seed / 16 % 3, 1 + seed % 7 % 3); }

  static void expect_only_allowed_failures(const Trial& trial) {
    if (trial.only(Fault::kFreezeWorker)) {
      EXPECT_EQ(trial.log.rollbacks, 0) << trial.log.notes;
    }
    for (const std::string& failure : trial.failures) {
      const bool cut_off_at_start = mentions(failure, {"reaches the scheduler but not"});
      const bool gave_up = mentions(failure, {"recovered 3 times"});
      EXPECT_TRUE((cut_off_at_start || gave_up) && !trial.only(Fault::kFreezeWorker))
          << failure << trial.log.notes;
    }
  }
};
INSTANTIATE_TEST_SUITE_P(Seeded, Faults, testing::Range(0U, kParts));

TEST_P(Faults, LeaveTheBitsOfTheUndisturbedRun) {
  const Result expected = undisturbed();
  Index losses = 0;
  Index rollbacks = 0;
  Index failures = 0;
  for (const unsigned seed : seeds(1)) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    const RunSpec run = cluster_for(seed);
    Trial trial(run, seed);
    ASSERT_NO_THROW(trial.run()) << trial.log.notes;
    ASSERT_TRUE(result_in(trial.log) == expected) << trial.log.notes;
    expect_only_allowed_failures(trial);
    losses += trial.log.losses;
    rollbacks += trial.log.rollbacks;
    failures += std::ssize(trial.failures);
  }
  fmt::print("{} seeds: {} lost tasks, {} rollbacks, {} clean failures\n", seeds(1).size(), losses, rollbacks,
             failures);
  EXPECT_GT(rollbacks, std::ssize(seeds(10)));
  EXPECT_LT(failures, std::ssize(seeds(10)));
}

TEST_P(Faults, LeaveEachStaleSliceAppliedOnceInOrderAndWithinItsBound) {
  job.train.staleness = 2;
  Index widest_lead = 0;
  for (const unsigned seed : seeds(4)) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    const RunSpec run = cluster_for(seed);
    Trial trial(run, seed);
    std::pair<RunId, Index> generation;
    std::vector<Index> applied;
    trial.observe = [&](const Envelope& envelope) {
      const auto* start = std::get_if<Start>(&envelope.message);
      if (start != nullptr && std::exchange(generation, {envelope.run, start->generation}) !=
                                  std::pair(envelope.run, start->generation))
        applied.assign(job.train.slices, start->steps_done);
      if (const auto* apply = std::get_if<Apply>(&envelope.message);
          apply != nullptr && envelope.to.task.rank == 0) {
        widest_lead = std::max(widest_lead, apply->step - 1 - std::ranges::min(applied));
        EXPECT_EQ(apply->step, ++applied.at(apply->slice));
      }
    };
    ASSERT_NO_THROW(trial.run()) << trial.log.notes;
    EXPECT_EQ(trial.log.figures().size(), 2 * 6 + 1);
    expect_only_allowed_failures(trial);
  }
  EXPECT_EQ(widest_lead, job.train.staleness);
}

}  // namespace
}  // namespace congru::test
