#include <algorithm>

#include "ops/softmax.h"
#include "tests/gpu/emulated.h"

// What a warm training step asks of its GPU. A change that needs more must say so here.

namespace congru::test {
namespace {

using emulator::Counts;
using emulator::TraceEntry;

// Notes the first GPU's counts and work at the end of each step.
struct StepCounter final : Observer {
  void stepped(const StepReport& /*report*/) override {
    totals.push_back(emulator::counts(0));
    last_step = emulator::take_trace(0);
  }
  std::int64_t in_last(std::int64_t Counts::*field, std::size_t steps = 1) const {
    return totals.back().*field - totals.at(totals.size() - 1 - steps).*field;
  }
  std::string summary() const {
    return fmt::format("{} launches, {} up of {} bytes, {} down of {} bytes, {} waits, {} collectives",
                       in_last(&Counts::launches), in_last(&Counts::uploads), in_last(&Counts::upload_bytes),
                       in_last(&Counts::downloads), in_last(&Counts::download_bytes), in_last(&Counts::waits),
                       in_last(&Counts::collectives));
  }
  // The last step's first entry whose name has that in it.
  std::vector<TraceEntry>::const_iterator first(const std::string& part) const {
    return std::ranges::find_if(
        last_step, [&](const TraceEntry& entry) { return entry.name.find(part) != entry.name.npos; });
  }

  std::vector<Counts> totals;
  std::vector<TraceEntry> last_step;
};

class WarmStep : public OnEmulatedGpus {
 protected:
  WarmStep() { job.train = {.batch = 6, .length = 4, .steps = 12, .rate = 0.02, .clip = 0.1}; }

  StepCounter count(const ClusterSpec& cluster = {.device = kCuda, .replicas = 1}) {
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
      EXPECT_EQ(counter.in_last(&Counts::uploads, 3), 3) << kind;
      EXPECT_EQ(counter.in_last(&Counts::waits, 3), 3) << kind;
      EXPECT_EQ(counter.in_last(&Counts::allocations, 3), 0) << kind;
    }
  }
  EXPECT_EQ(
      all,
      "language: 46 launches, 1 up of 1384 bytes, 2 down of 220 bytes, 1 waits, 0 collectives\n"
      "language, sampled: 60 launches, 1 up of 2528 bytes, 2 down of 364 bytes, 1 waits, 0 collectives\n"
      "classifier: 53 launches, 1 up of 1232 bytes, 2 down of 156 bytes, 1 waits, 0 collectives\n"
      "recommender: 41 launches, 1 up of 1176 bytes, 2 down of 176 bytes, 1 waits, 0 collectives\n"
      "recommender, sampled: 55 launches, 1 up of 2216 bytes, 2 down of 320 bytes, 1 waits, 0 collectives\n"
      "translator: 122 launches, 1 up of 1280 bytes, 2 down of 284 bytes, 1 waits, 0 collectives\n"
      "translator, sampled: 136 launches, 1 up of 1976 bytes, 2 down of 340 bytes, 1 waits, 0 collectives\n"
      "reader: 324 launches, 1 up of 4680 bytes, 3 down of 416 bytes, 1 waits, 0 collectives\n");
}

TEST_F(WarmStep, WithSeveralGpusOrServersAsksForExactlyThis) {
  choose_kind("language");
  job.model.samples = 7;
  std::string all;
  for (const auto& [replicas, servers] : {std::pair{1, 2}, {3, 0}, {3, 2}}) {
    const StepCounter counter = count({.servers = servers, .device = kCuda, .replicas = replicas});
    all += fmt::format("{} GPUs, {} servers: {}\n", replicas, servers, counter.summary());
    EXPECT_EQ(counter.in_last(&Counts::allocations, 3), 0) << replicas << " GPUs, " << servers << " servers";
  }
  EXPECT_EQ(
      all,
      "1 GPUs, 2 servers: 50 launches, 17 up of 9940 bytes, 17 down of 7460 bytes, 2 waits, 0 collectives\n"
      "3 GPUs, 0 servers: 67 launches, 8 up of 2904 bytes, 2 down of 300 bytes, 4 waits, 3 collectives\n"
      "3 GPUs, 2 servers: 61 launches, 20 up of 10468 bytes, 17 down of 7396 bytes, 7 waits, 4 "
      "collectives\n");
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
    set_kind(job, kind_named(kind)->rules());
    for (const auto& [precision, samples] : {std::pair<Precision, Index>{Precision::kFp32, 0},
                                             {Precision::kBf16, 0},
                                             {Precision::kFp32, kClasses}}) {
      if (samples > 0 && kind == "classifier") continue;
      job.model = {.kind = kind, .embedding = 2, .hidden = 2, .samples = samples};
      job.train.precision = precision;
      job.train.smoothing = samples > 0 ? 0 : 0.1;
      const auto [passes, bytes] = logit_traffic(count(), kLanes * kClasses);
      const std::string which = fmt::format("{} {} {}", kind, name_of(precision), samples);
      EXPECT_EQ(passes, 4) << which;
      // The softmax both reads and writes them. A vocabulary has two classes more than the data.
      EXPECT_LE(bytes, 5 * sizeof(float) * kLanes * (kClasses + 2)) << which;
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
  EXPECT_EQ(floats, kTokens * (5 * kClasses + kClasses - kKept));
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
  // Each slice has two layers, each with a graph forward and one backward.
  EXPECT_EQ(counter.in_last(&Counts::graph_launches, 3), 3 * 5 * 2 * 2);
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

TEST_F(WarmStep, SendsTheRowsOfAllReplicasAndTablesInOneGroup) {
  choose_kind("language");
  job.model.layers = 1;
  job.model.samples = 7;
  // One for the dense gradients, and one for four tables from three replicas.
  EXPECT_EQ(count({.device = kCuda, .replicas = 3}).in_last(&Counts::collectives), 2);
}

TEST_F(WarmStep, OfASmallModelReducesWhileBackwardStillRuns) {
  choose_kind("language");
  const StepCounter counter = count({.device = kCuda, .replicas = 2});
  ASSERT_NE(counter.first("RecurrenceGradients"), counter.last_step.end());
  EXPECT_LT(counter.first("ncclAllReduce"), counter.first("RecurrenceGradients"));
}

}  // namespace
}  // namespace congru::test
