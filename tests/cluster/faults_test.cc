#include <algorithm>

#include "tests/cluster/simulated_job.h"
#include "tests/cluster/trial.h"

// Seeded faults at every phase of start-up, of a step and of a checkpoint. SIMULATION_SEEDS sets how many.

namespace congru::test {
namespace {

class Faults : public SimulatedJob, public testing::WithParamInterface<unsigned> {
 protected:
  static std::vector<unsigned> seeds(unsigned one_in) { return seeds_of_part(GetParam(), one_in); }
  RunSpec cluster_for(unsigned seed) {
    return with_room_for_saves(spec(1 + seed / 4 % 4, 1 + seed / 16 % 3, 1 + seed % 7 % 3), seed);
  }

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
INSTANTIATE_TEST_SUITE_P(Seeded, Faults, testing::Range(0U, kSeedParts));

TEST_P(Faults, LeaveTheBitsOfTheUndisturbedRun) {
  const Result expected = undisturbed();
  Index losses = 0;
  Index rollbacks = 0;
  Index failures = 0;
  Index damaged = 0;
  Index overlapping = 0;
  for (const unsigned seed : seeds(1)) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    const RunSpec run = cluster_for(seed);
    Trial trial(run, seed, sandbox / "run");
    ASSERT_NO_THROW(trial.run()) << trial.log.notes;
    ASSERT_TRUE(result_in(trial.log) == expected) << trial.log.notes;
    expect_only_allowed_failures(trial);
    losses += trial.log.losses;
    rollbacks += trial.log.rollbacks;
    failures += std::ssize(trial.failures);
    damaged += mentions(trial.log.notes, {"is damaged"}) ? 1 : 0;
    overlapping += trial.updates_during_saves;
  }
  fmt::print(
      "{} seeds: {} lost tasks, {} rollbacks, {} damaged checkpoints found, {} updates during saves, {} "
      "clean failures\n",
      seeds(1).size(), losses, rollbacks, damaged, overlapping, failures);
  EXPECT_GT(damaged, 0);
  EXPECT_GT(overlapping, std::ssize(seeds(4)));
  EXPECT_GT(rollbacks, std::ssize(seeds(10)));
  EXPECT_LT(failures, std::ssize(seeds(10)));
}

TEST_P(Faults, LeaveEachStaleSliceAppliedOnceInOrderAndWithinItsBound) {
  job.train.staleness = 2;
  Index widest_lead = 0;
  for (const unsigned seed : seeds(4)) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    const RunSpec run = cluster_for(seed);
    Trial trial(run, seed, sandbox / "run");
    std::pair<RunId, Index> generation;
    std::vector<Index> applied;
    trial.observe = [&](const Envelope& envelope) {
      const auto* start = std::get_if<Start>(&envelope.message);
      if (start != nullptr && std::exchange(generation, {envelope.run, start->generation}) !=
                                  std::pair(envelope.run, start->generation))
        applied.assign(job.train.slices, start->steps_done);
      if (const auto* apply = std::get_if<Apply>(&envelope.message);
          apply != nullptr && envelope.to.task.rank == 0) {
        EXPECT_EQ(apply->step, ++applied.at(apply->slice));
      }
      if (const auto* compute = std::get_if<Compute>(&envelope.message);
          compute != nullptr && compute->slice.split == Split::kTrain)
        widest_lead = std::max(widest_lead, compute->slice.step - 1 - std::ranges::min(applied));
    };
    ASSERT_NO_THROW(trial.run()) << trial.log.notes;
    EXPECT_EQ(trial.log.figures().size(), 2 * 6 + 1);
    expect_only_allowed_failures(trial);
  }
  EXPECT_EQ(widest_lead, job.train.staleness);
}

}  // namespace
}  // namespace congru::test
