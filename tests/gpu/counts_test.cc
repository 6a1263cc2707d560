#include <algorithm>

#include "ops/softmax.h"
#include "tests/gpu/emulated.h"
#include "tests/ops/plain_gru.h"

// What a warm training step asks of its GPU. A change that needs more must say so here.

namespace congru::test {
namespace {

using emulator::Counts;
using emulator::TraceEntry;

// Notes the first GPU's counts and work at the end of each step.
struct StepCounter final : Observer {
  void began(Activity /*activity*/, Index /*step*/) override {
    if (totals.empty()) at_start = emulator::counts(0);
  }
  void stepped(const StepReport& /*report*/) override {
    totals.push_back(emulator::counts(0));
    last_step = emulator::take_trace(0);
  }
  std::int64_t in_last(std::int64_t Counts::*field, std::size_t steps = 1) const {
    return totals.back().*field - totals.at(totals.size() - 1 - steps).*field;
  }
  std::string summary() const {
    return fmt::format(
        "{} launches, with {} in graphs, {} up of {} bytes, {} down of {} bytes, {} waits, {} collectives",
        in_last(&Counts::launches), in_last(&Counts::work_in_graphs), in_last(&Counts::uploads),
        in_last(&Counts::upload_bytes), in_last(&Counts::downloads), in_last(&Counts::download_bytes),
        in_last(&Counts::waits), in_last(&Counts::collectives));
  }
  // The last step's first entry whose name has that in it.
  std::vector<TraceEntry>::const_iterator first(const std::string& part) const {
    return std::ranges::find_if(
        last_step, [&](const TraceEntry& entry) { return entry.name.find(part) != entry.name.npos; });
  }

  Counts at_start;
  std::vector<Counts> totals;
  std::vector<TraceEntry> last_step;
};

class WarmStep : public OnEmulatedGpus {
 protected:
  WarmStep() { job.train = {.batch = 6, .length = 4, .steps = 12, .rate = 0.02, .clip = 0.1}; }

  StepCounter count(const ClusterSpec& cluster = {.replicas = 1, .device = kCuda}) {
    emulate(settings);
    job.data.valid.clear();
    StepCounter counter;
    simulate("run" + std::to_string(++runs_), cluster, counter);
    return counter;
  }

  std::string settings = "gpus=3";

 private:
  int runs_ = 0;
};

TEST_F(WarmStep, OfEachKindAsksForExactlyThis) {
  std::string all;
  for (const std::string& kind : kinds()) {
    for (const Index samples : {0, 7}) {
      if (samples > 0 && (kind == "classifier" || kind == "reader")) continue;
      choose_kind(kind, 18);
      job.model.samples = samples;
      // A reader's buffers also grow with the number of different words in a batch.
      job.train.steps = kind == "reader" ? 32 : 12;
      const StepCounter counter = count();
      all += fmt::format("{}{}: {}\n", kind, samples > 0 ? ", sampled" : "", counter.summary());
      EXPECT_EQ(counter.in_last(&Counts::graph_launches, 3), 3) << kind;
      EXPECT_EQ(counter.in_last(&Counts::captures, 3), 0) << kind;
      EXPECT_EQ(counter.in_last(&Counts::uploads, 3), 3) << kind;
      EXPECT_EQ(counter.in_last(&Counts::waits, 3), 3) << kind;
      EXPECT_EQ(counter.in_last(&Counts::allocations, 3), 0) << kind;
    }
  }
  EXPECT_EQ(
      all,
      "language: 1 launches, with 46 in graphs, 1 up of 6528 bytes, 2 down of 220 bytes, 1 waits, 0 "
      "collectives\n"
      "language, sampled: 1 launches, with 58 in graphs, 1 up of 10224 bytes, 2 down of 364 bytes, 1 "
      "waits, 0 collectives\n"
      "classifier: 1 launches, with 87 in graphs, 1 up of 12800 bytes, 3 down of 240 bytes, 1 waits, 0 "
      "collectives\n"
      "recommender: 1 launches, with 85 in graphs, 1 up of 11168 bytes, 2 down of 148 bytes, 1 waits, 0 "
      "collectives\n"
      "recommender, sampled: 1 launches, with 97 in graphs, 1 up of 14144 bytes, 2 down of 236 bytes, 1 "
      "waits, 0 collectives\n"
      "translator: 1 launches, with 138 in graphs, 1 up of 18992 bytes, 2 down of 284 bytes, 1 waits, "
      "0 collectives\n"
      "translator, sampled: 1 launches, with 150 in graphs, 1 up of 22336 bytes, 2 down of 340 bytes, "
      "1 waits, 0 collectives\n"
      "reader: 1 launches, with 349 in graphs, 1 up of 43424 bytes, 3 down of 416 bytes, 1 waits, 0 "
      "collectives\n");
}

TEST_F(WarmStep, WithSeveralGpusOrServersAsksForExactlyThis) {
  choose_kind("language");
  job.model.samples = 7;
  std::string all;
  for (const auto& [replicas, servers] : {std::pair{1, 2}, {3, 0}, {3, 2}}) {
    const StepCounter counter = count({.servers = servers, .replicas = replicas, .device = kCuda});
    all += fmt::format("{} GPUs, {} servers: {}\n", replicas, servers, counter.summary());
    EXPECT_EQ(counter.in_last(&Counts::allocations, 3), 0) << replicas << " GPUs, " << servers << " servers";
  }
  EXPECT_EQ(all,
            "1 GPUs, 2 servers: 1 launches, with 49 in graphs, 13 up of 16116 bytes, 17 down of 7460 bytes, "
            "2 waits, 0 collectives\n"
            "3 GPUs, 0 servers: 4 launches, with 62 in graphs, 4 up of 10992 bytes, 2 down of 300 bytes, 4 "
            "waits, 3 collectives\n"
            "3 GPUs, 2 servers: 8 launches, with 53 in graphs, 17 up of 18084 bytes, 17 down of 7396 bytes, "
            "7 waits, 4 collectives\n");
}

TEST_F(WarmStep, UploadsOnceWithDenseTiedOrLargeTablesToo) {
  choose_kind("language");
  for (const bool tied : {false, true}) {
    job.model.sparse = false;
    job.model.tied = tied;
    EXPECT_EQ(count().in_last(&Counts::uploads), 1) << tied;
  }
  // Such a table is cut into several pieces, so a row's place in the shard is not its id.
  job.data.train = {sandbox.write("train", sample_text(400, 1, 5000))};
  job.model = {.embedding = 400, .hidden = 4, .samples = 7};
  EXPECT_EQ(count().in_last(&Counts::uploads), 1);
}

TEST_F(WarmStep, OfEachKindAndPrecisionHasNoMisalignedProduct) {
  job.train.steps = 3;
  for (const std::string& kind : kinds()) {
    for (const Precision precision : {Precision::kFp32, Precision::kTf32, Precision::kBf16}) {
      for (const Index samples : {0, 7}) {
        if (samples > 0 && (kind == "classifier" || kind == "reader")) continue;
        choose_kind(kind);
        job.model.embedding = 7;
        job.model.samples = samples;
        job.train.precision = precision;
        const StepCounter counter = count();
        ASSERT_NE(counter.first("cublasGemm"), counter.last_step.end());
        EXPECT_EQ(counter.in_last(&Counts::misaligned_products, 2), 0)
            << kind << " " << name_of(precision) << " " << samples;
      }
    }
  }
}

// What the last step's copies have read of the weights. Those are among the buffers that its update both
// reads and writes, and no copy touches the others.
std::size_t weight_bytes_copied(const StepCounter& counter) {
  // The dense weights' update comes after the tables'.
  const auto& updated =
      std::find_if(counter.last_step.rbegin(), counter.last_step.rend(), [](const TraceEntry& entry) {
        return entry.name.find("update") != entry.name.npos;
      })->bytes;
  std::size_t bytes = 0;
  for (const TraceEntry& entry : counter.last_step) {
    for (const auto& [buffer, touched] : entry.bytes) {
      const bool is_weights = updated.contains(buffer) && updated.at(buffer) == 2 * buffer.second;
      if (is_weights && entry.name.find("Copy") != entry.name.npos) bytes += touched;
    }
  }
  return bytes;
}

TEST_F(WarmStep, ConvertsEachWeightToBfloat16OnceHoweverManySlicesItHas) {
  constexpr std::size_t kWidth = 16;
  constexpr std::size_t kClasses = 24;
  std::string text;
  for (std::size_t word = 0; word < 20 * kClasses; ++word) text += fmt::format("w{} ", word % (kClasses - 2));
  choose_kind("language");
  job.data = {.train = {sandbox.write("train", text)}};
  job.model = {.kind = "language", .embedding = kWidth, .hidden = kWidth, .layers = 1};
  job.train.precision = Precision::kBf16;
  job.train.steps = 3;
  for (const Index slices : {1, 3}) {
    for (const bool persistent : {true, false}) {
      job.train.slices = slices;
      // The persistent kernel reads the state's weights and the biases as they are.
      const std::size_t of_gru = kGates * kWidth * (persistent ? kWidth : 2 * kWidth + 2);
      EXPECT_EQ(weight_bytes_copied(count({.replicas = 1, .device = kCuda, .persistent_gru = persistent})),
                sizeof(float) * (of_gru + kClasses * kWidth))
          << slices << " " << persistent;
    }
  }
}

TEST_F(WarmStep, ConvertsTheOutputWeightsOnceHoweverManyChunksItsTokensMake) {
  constexpr Index kTokens = 4 * kFewestChunkTokens;
  const auto gpu = open_gpu(0, Precision::kBf16);
  std::array features{Dense(*gpu, kTokens, 8), Dense(*gpu, kTokens, 8)};
  std::array classes{Dense(*gpu, 21, 8), Dense(*gpu, 21, 1), Dense(*gpu, 21, 8), Dense(*gpu, 21, 1)};
  Softmax softmax(*gpu, 0, 1);
  emulator::take_trace(0);
  gpu->begin_training({std::array<const float*, 1>{classes[0].data()}});
  softmax.train(features[0].view(), std::vector<Index>(kTokens), {classes[0].view(), classes[1].data()},
                features[1].view(), {classes[2].view(), classes[3].data()});
  gpu->end_training();
  gpu->wait();
  Index chunks = 0;
  Index readings = 0;
  for (const TraceEntry& entry : emulator::take_trace(0)) {
    chunks += entry.name.find("FullSoftmax") != entry.name.npos ? 1 : 0;
    readings += static_cast<Index>(
        entry.bytes.count({reinterpret_cast<std::uintptr_t>(classes[0].data()), 21 * 8 * sizeof(float)}));
  }
  EXPECT_EQ(chunks, 4);
  EXPECT_EQ(readings, 1);
  // The large benchmark's 16,384 tokens are one chunk, so its weights' gradient is written once.
  EXPECT_GE(gpu->logit_budget(32'002 * 1024), 16'384 * 32'016);
}

// Its batches have all lengths, and all numbers of tokens and of different words.
TEST_F(WarmStep, OfRaggedBatchesIsOneLaunchAndSeldomANewGraph) {
  for (const std::string kind : {"recommender", "translator", "reader"}) {
    choose_kind(kind, 300);
    job.model.layers = 1;
    job.model.samples = kind == "reader" ? 0 : 7;
    job.train = {.batch = 3, .length = 20, .steps = 90};
    const StepCounter counter = count();
    EXPECT_EQ(counter.in_last(&Counts::graph_launches, 40), 40) << kind;
    EXPECT_LE(counter.in_last(&Counts::launches, 40), 40 + counter.in_last(&Counts::allocations, 40)) << kind;
    EXPECT_LE(counter.in_last(&Counts::captures, 40), 10) << kind;
  }
}

// Otherwise a resumed run would launch directly what the unbroken one replays.
TEST_F(WarmStep, IsAGraphFromTheFirstStepOnUnlessGraphsAreOff) {
  choose_kind("language");
  job.train.steps = 2;
  for (const bool graphs : {true, false}) {
    const StepCounter counter = count({.replicas = 1, .device = kCuda, .cuda_graphs = graphs});
    EXPECT_EQ(counter.in_last(&Counts::graph_launches), graphs ? 1 : 0);
    EXPECT_EQ(counter.at_start.graph_launches + (graphs ? 2 : 0), counter.totals.back().graph_launches);
  }
}

TEST_F(WarmStep, IsClippedAndAppliedBeforeTheHostWaits) {
  for (const std::string& kind : kinds()) {
    choose_kind(kind);
    const StepCounter counter = count();
    const auto loss = counter.first(kind == "reader" ? "masked_loss" : "FullSoftmax");
    const auto update = counter.first("update");
    ASSERT_NE(update, counter.last_step.end());
    ASSERT_LT(loss, update);
    EXPECT_EQ(update->waits_before, loss->waits_before);
  }
}

// The launches of the last step that touch the logits, and the bytes of them that they read or write.
std::pair<Index, std::size_t> logit_traffic(const StepCounter& counter, std::size_t logits) {
  // Only the logits, and any copy of them, have such a size. The buffers for staging are larger.
  const auto holds_logits = [&](std::size_t size) { return size >= 2 * logits && size < 1 << 20; };
  Index passes = 0;
  std::size_t bytes = 0;
  for (const TraceEntry& entry : counter.last_step) {
    const std::size_t before = bytes;
    for (const auto& [buffer, touched] : entry.bytes) bytes += holds_logits(buffer.second) ? touched : 0;
    passes += bytes > before ? 1 : 0;
  }
  return {passes, bytes};
}

TEST_F(WarmStep, PassesOverTheLogitsFourTimes) {
  constexpr std::size_t kLanes = 64;
  constexpr std::size_t kClasses = 900;
  job.train = {.batch = kLanes, .length = 1, .steps = 3, .smoothing = 0.1};
  for (const auto& [kind, header] : {std::pair<std::string, std::string>{"language", ""},
                                     {"classifier", "label\ttext\n"},
                                     {"recommender", "session\titem\n"},
                                     {"translator", "source\ttarget\n"}}) {
    // One target an example, so that the logits are kLanes x kClasses, and all else is much smaller.
    std::string data = header;
    for (std::size_t id = 0; id < kClasses; ++id)
      data += fmt::format(fmt::runtime(kind == "recommender" ? "{0}\t{0}\n{0}\t{0}\n" : "w{0}\tw{0}\n"), id);
    job.data = {.train = {sandbox.write("train", data)}};
    job.data.accepted.add(Doubt::kLabels);
    for (const auto& [precision, samples] : {std::pair<Precision, Index>{Precision::kFp32, 0},
                                             {Precision::kBf16, 0},
                                             {Precision::kFp32, kClasses}}) {
      if (samples > 0 && kind == "classifier") continue;
      job.model = {.kind = kind, .embedding = 2, .hidden = 2, .samples = samples};
      set_kind(job, kind_named(kind)->rules());
      job.train.precision = precision;
      job.train.smoothing = samples > 0 ? 0 : 0.1;
      const auto [passes, bytes] = logit_traffic(count(), kLanes * kClasses);
      const std::string which = fmt::format("{} {} {}", kind, name_of(precision), samples);
      EXPECT_EQ(passes, 4) << which;
      // The softmax both reads and writes them. A vocabulary has two classes more than the data, and two
      // more pad it. Each target's logit is read once more.
      EXPECT_LE(bytes, sizeof(float) * kLanes * (5 * (kClasses + 4) + 1)) << which;
    }
  }
}

// With more rows than its blocks take at once. All logits are zero, so every class is equally likely.
TEST_F(WarmStep, ReadsOnlyTheEndOfAVeryLongRowTwice) {
  constexpr Index kTokens = 1609;
  constexpr Index kKept = 10'240;
  constexpr Index kClasses = 10'500;
  const auto gpu = open_gpu(0);
  std::array features{Dense(*gpu, kTokens, 1), Dense(*gpu, kTokens, 1)};
  std::array classes{Dense(*gpu, kClasses, 1), Dense(*gpu, kClasses, 1), Dense(*gpu, kClasses, 1),
                     Dense(*gpu, kClasses, 1)};
  Softmax softmax(*gpu);
  emulator::take_trace(0);
  softmax.train(features[0].view(), std::vector<Index>(kTokens, kClasses - 1),
                {classes[0].view(), classes[1].data()}, features[1].view(),
                {classes[2].view(), classes[3].data()});
  const std::vector<float> bias_gradient = classes[3].to_host();
  for (const Index id : {Index{0}, kKept, kClasses - 1})
    EXPECT_NEAR(bias_gradient[id], 1.0 * kTokens / kClasses - (id == kClasses - 1 ? kTokens : 0), 1e-3) << id;
  Index floats = 0;
  for (const TraceEntry& entry : emulator::take_trace(0)) {
    for (const auto& [buffer, bytes] : entry.bytes) {
      const bool of_logits = std::cmp_greater_equal(buffer.second, kFloatBytes * kTokens * kClasses);
      if (of_logits && entry.name != "cudaMemsetAsync") floats += static_cast<Index>(bytes) / kFloatBytes;
    }
  }
  EXPECT_EQ(floats, kTokens * (5 * kClasses + kClasses - kKept) + kTokens /* the targets */);
}

TEST_F(WarmStep, ReplaysItsGraphsHoweverUnequalTheSlicesAre) {
  choose_kind("language", 4);
  // Such a GPU has no persistent kernel for this width.
  settings = "architecture=80";
  job.model.hidden = 129;
  // Slices of one and of two lanes, and epochs that start without a state and end with a shorter step.
  job.train = {.batch = 7, .length = 7, .steps = 15, .slices = 5};
  const StepCounter counter = count();
  EXPECT_EQ(counter.in_last(&Counts::captures, 3), 0);
  EXPECT_EQ(counter.in_last(&Counts::allocations, 3), 0);
  EXPECT_EQ(counter.in_last(&Counts::launches, 3), 3 * 5);
  EXPECT_EQ(counter.in_last(&Counts::graph_launches, 3), 3 * 5);
}

TEST_F(WarmStep, HasOneLaunchForAllTimeStepsOfALayerWhereTheGpuCanHoldItsWeights) {
  choose_kind("recommender");
  job.model.layers = 1;
  job.train.steps = 2;
  for (const auto& [architecture, hidden, persistent] :
       {std::tuple{75, 128, true}, {80, 129, false}, {90, 129, true}, {90, 513, false}}) {
    settings = fmt::format("architecture={}", architecture);
    job.model.hidden = hidden;
    const StepCounter counter = count();
    EXPECT_EQ(counter.first("Recurrence") != counter.last_step.end(), persistent)
        << settings << " " << hidden;
    EXPECT_EQ(counter.first("cudnnRNN") == counter.last_step.end(), persistent) << settings << " " << hidden;
  }
}

bool takes_the_persistent_kernel(Device& gpu, const GruShape& shape, Index lanes) {
  const PlainGru plain({shape, 1, lanes});
  emulator::take_trace(0);
  run_on(gpu, *gpu.make_gru(shape), plain, false);
  return std::ranges::any_of(emulator::take_trace(0), [](const TraceEntry& entry) {
    return entry.name.find("Recurrence") != entry.name.npos;
  });
}

// An H100 has 8.25 times these multiprocessors, and so these limits.
TEST_F(WarmStep, LeavesLargeBatchesToCudnnByWidthAndDirections) {
  emulate("multiprocessors=16");
  const auto gpu = open_gpu(0);
  for (const FastPath path : {FastPath::kPersistentKernel, FastPath::kCudnnForLargeBatches})
    gpu->set_fast_path(path, FastPathMode::kOn);
  for (const auto& [shape, most] :
       {std::pair{GruShape{2, 128}, 244}, {{2, 100, 1, true}, 122}, {{2, 256}, 61}, {{2, 512}, 15}}) {
    EXPECT_TRUE(takes_the_persistent_kernel(*gpu, shape, most)) << shape.hidden;
    EXPECT_FALSE(takes_the_persistent_kernel(*gpu, shape, most + 1)) << shape.hidden;
  }
}

TEST_F(WarmStep, HasAsManyTeamsAsTheGpuHolds) {
  for (const auto& [architecture, hidden, teams] :
       {std::tuple{75, 32, 132}, {86, 32, 264}, {80, 32, 396}, {90, 128, 132}, {90, 130, 74}, {90, 512, 8}}) {
    emulate(fmt::format("architecture={}", architecture));
    EXPECT_EQ(resident_gru_teams(*open_gpu(0), hidden), teams) << architecture << " " << hidden;
  }
}

TEST_F(WarmStep, SendsTheRowsOfAllReplicasAndTablesInOneGroup) {
  choose_kind("language");
  job.model.layers = 1;
  job.model.samples = 7;
  // One for the dense gradients, and one for four tables from three replicas.
  EXPECT_EQ(count({.replicas = 3, .device = kCuda}).in_last(&Counts::collectives), 2);
}

TEST_F(WarmStep, OfASmallModelReducesWhileBackwardStillRuns) {
  choose_kind("language");
  const StepCounter counter = count({.replicas = 2, .device = kCuda});
  ASSERT_NE(counter.first("RecurrenceGradients"), counter.last_step.end());
  EXPECT_LT(counter.first("ncclAllReduce"), counter.first("RecurrenceGradients"));
}

}  // namespace
}  // namespace congru::test
