#pragma once

#include <array>
#include <cstdlib>

#include "job/keys.h"
#include "job/this_host.h"
#include "models/kind.h"
#include "ops/devices.h"
#include "runtime/plans.h"
#include "tests/cluster/simulation.h"
#include "tests/emulator/emulator.h"
#include "tests/support/devices.h"
#include "tests/support/kind_jobs.h"

namespace congru::test {

// For tests that choose their emulated GPUs, count what those are asked to do, or make them fail.
class OnEmulatedGpus : public testing::Test {
 protected:
  void SetUp() override {
    emulate("gpus=4");
    const GpuSurvey survey = find_gpus();
    ASSERT_TRUE(is_emulated(survey)) << "put build/emulated on LD_LIBRARY_PATH, as ctest does";
  }

  // For this process, and for those that it starts.
  static void emulate(const std::string& settings) {
    ::setenv("CONGRU_EMULATOR", settings.c_str(), 1);
    emulator::configure(settings);
  }

  // A small job of that kind, for `simulate`.
  void choose_kind(const std::string& kind, Index examples = 21) {
    const auto data = [&](Index count, unsigned seed) {
      return kind == "language" ? sample_text(5 * count, seed) : sample_table(kind, count, seed);
    };
    job.data = {.train = {sandbox.write("train", data(examples, 1))},
                .valid = {sandbox.write("valid", data(2, 2))}};
    job.model = {kind, 10, 10, 2, kind != "language" && kind != "recommender", 0.2};
    set_kind(job, kind_named(kind)->rules());
    for (OwnKey& key : job.model.own_keys) key.value = 3;
  }

  // Runs `job` with all its tasks in this process. It resumes what an earlier call left under that name.
  void simulate(const std::string& name, const ClusterSpec& cluster, Observer& observer) {
    job.cluster = cluster;
    const ModelInfo model_info = kind_of(job)->model_info(job, kind_of(job)->scan(job, sandbox.path()));
    Host host = this_host(cluster.device);
    host.memory_bytes.reset();
    const RunSpec run{job,
                      model_info,
                      plan_here(job, model_info, host),
                      sandbox.path(),
                      sandbox / name / "model",
                      Checkpoints(sandbox / name, "", "", schema_of(model_info, job.train.optimizer))};
    Simulation(run, observer, 1).run_to_the_end();
  }

  // The losses and norms of all steps, and the evaluations' sums.
  std::vector<double> figures(const std::string& name, const ClusterSpec& cluster) {
    EventLog log;
    simulate(name, cluster, log);
    notes = log.notes;
    return log.figures();
  }

  // The real program, on the small language job, in a new run folder.
  Ended train(const Words& flags) {
    run_folder = sandbox / ("run" + std::to_string(++runs_));
    return congru(Words{"train", write_small_job(sandbox), "--out", run_folder, "--device", "cuda"} +
                  set({"train.steps=3"}) + flags);
  }

  static constexpr DeviceChoice kCpu = DeviceChoice::kCpu;
  static constexpr DeviceChoice kCuda = DeviceChoice::kCuda;
  static std::vector<std::string> kinds() {
    return {"language", "classifier", "recommender", "translator", "reader"};
  }

  Sandbox sandbox;
  // Slices of 2 and 3 lanes leave one of three replicas empty.
  Job job{.train = {.batch = 5, .length = 6, .steps = 8, .rate = 0.02, .clip = 0.1, .slices = 2}};
  std::string notes;
  Path run_folder;

 private:
  int runs_ = 0;
};

}  // namespace congru::test
