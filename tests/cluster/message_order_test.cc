#include "tests/cluster/fake_network.h"
#include "tests/support/sandbox.h"
#include "worker/models/language.h"

namespace congru::test {
namespace {

class MessageOrder : public testing::Test {
 protected:
  static constexpr Index kWords = 4000;

  RunSpec spec(Index workers, Index servers) {
    const Path folder = sandbox / std::to_string(++runs);
    job.cluster = {.workers = workers, .servers = servers};
    const Blueprint blueprint = language_blueprint(job, corpus);
    return {job,
            blueprint,
            place(job, blueprint, {{"host"}}).plan.value(),
            sandbox.path(),
            folder / "model",
            {folder, "", ""}};
  }

  Sandbox sandbox;
  Job job{
      .data = {.train = {sandbox.write("train", sample_text(2000, 1, kWords))},
               .valid = {sandbox.write("valid", sample_text(9, 2, kWords))}},
      .model = {.embedding = 3, .hidden = 5, .layers = 2, .dropout = 0.2, .samples = 6},
      .train = {
          .batch = 9, .length = 4, .steps = 6, .rate = 0.1, .clip = 0.2, .slices = 5, .checkpoint_steps = 4}};
  Corpus corpus = scan_corpus(job.data, sandbox.path());
  int runs = 0;
};

TEST_F(MessageOrder, LateAndRepeatedMessagesDoNotChangeWhatIsLearnt) {
  Diary expected;
  const RunSpec alone = spec(1, 0);
  FakeNetwork(alone, expected, 0).run_to_the_end();
  ASSERT_EQ(expected.figures.size(), 2 * 6 + 1);
  for (unsigned seed = 0; seed < 60; ++seed) {
    Diary diary;
    // Seventy servers leave some without any piece.
    const RunSpec run = spec(1 + seed % 6, seed == 7 ? 70 : 1 + seed % 5);
    FakeNetwork(run, diary, seed).run_to_the_end();
    EXPECT_EQ(diary.figures, expected.figures) << "seed " << seed;
    EXPECT_TRUE(read_file(run.model_file) == read_file(alone.model_file)) << "seed " << seed;
  }
}

TEST_F(MessageOrder, EvaluationPullsATableInParts) {
  Diary diary;
  const RunSpec run = spec(1, 1);
  FakeNetwork network(run, diary, 1);
  network.run_to_the_end();
  ASSERT_GT(corpus.vocabulary.size(), 3000);
  EXPECT_EQ(network.largest_table_answer(), 2048 * job.model.hidden);
}

TEST_F(MessageOrder, AnInterruptedEvaluationIsOwedOnResuming) {
  Diary diary;
  RunSpec run = spec(2, 2);
  FakeNetwork first(run, diary, 1);
  while (!diary.in_evaluation) first.step();
  first.scheduler().interrupt();
  first.run_to_the_end();
  EXPECT_FALSE(first.scheduler().finished());
  EXPECT_EQ(diary.figures.size(), 2 * 6);

  run.resumed = run.checkpoints.newest({});
  FakeNetwork second(run, diary, 2);
  second.run_to_the_end();
  EXPECT_TRUE(second.scheduler().finished());
  EXPECT_EQ(diary.figures.size(), 2 * 6 + 1);
}

}  // namespace
}  // namespace congru::test
