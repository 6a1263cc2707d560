#pragma once

#include "models/kind.h"
#include "tests/cluster/simulation.h"
#include "tests/support/sandbox.h"

namespace congru::test {

// A tiny job with two tables, dense weights, carried state, a checkpoint in the middle and an evaluation.
class SimulatedJob : public testing::Test {
 protected:
  explicit SimulatedJob(Index lines = 60, Index words = 40)
      : job{.data = {.train = {sandbox.write("train", sample_text(lines, 1, words))},
                     .valid = {sandbox.write("valid", sample_text(9, 2, words))}},
            .model = {.embedding = 3, .hidden = 5, .layers = 2, .dropout = 0.2, .samples = 6},
            .train = {.batch = 9,
                      .length = 4,
                      .steps = 6,
                      .rate = 0.1,
                      .clip = 0.2,
                      .slices = 5,
                      .checkpoint_steps = 4}} {}

  static Host host(Index number) { return {std::string(1, static_cast<char>('a' + number))}; }

  // Each has a folder of its own, which the next one empties.
  RunSpec spec(Index workers, Index servers, Index hosts = 1) {
    std::filesystem::remove_all(sandbox / "run");
    job.cluster = {.workers = workers,
                   .servers = servers,
                   .timeout_seconds = 2,
                   .wire = job.cluster.wire,
                   .weights_wire = job.cluster.weights_wire,
                   .launcher = Launcher::kSsh};
    std::vector<Host> all;
    while (std::ssize(all) < hosts) all.push_back(host(std::ssize(all)));
    const ModelInfo model_info = kind_of(job)->model_info(job, corpus);
    return {job,
            model_info,
            place(job, model_info, all).plan.value(),
            sandbox.path(),
            sandbox / "run/model",
            Checkpoints(sandbox / "run", "", "", schema_of(model_info, job.train.optimizer))};
  }

  static void run_until(Simulation& simulation, Index steps) {
    while (simulation.steps_done() < steps) simulation.step();
  }

  struct Result {
    std::vector<double> figures;
    std::string model;

    bool operator==(const Result&) const = default;
  };
  Result result_in(const EventLog& log) const { return {log.figures(), read_file(sandbox / "run/model")}; }
  Result undisturbed(Index workers = 1, Index servers = 0) {
    EventLog log;
    Simulation(spec(workers, servers), log, 0).run_to_the_end();
    return result_in(log);
  }

  Sandbox sandbox;
  Job job;
  Corpus corpus = kind_of(job)->scan(job, sandbox.path());
};

}  // namespace congru::test
