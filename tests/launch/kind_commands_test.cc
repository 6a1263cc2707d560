#include <algorithm>
#include <fstream>

#include "ops/safetensors.h"
#include "sys/stat.h"
#include "tests/support/kind_jobs.h"

namespace congru::test {
namespace {

class KindCommands : public testing::Test {
 protected:
  // With the job that `init` chooses.
  Ended train_on_a_table(const std::string& kind, Index examples, const Words& more = {}) const {
    return congru(Words{"train", sandbox.write("data.tsv", sample_table(kind, examples)), "--kind", kind,
                        "--out", run, "--device", "cpu"} +
                  more);
  }
  Ended train_small_job(const std::string& kind, const Words& more = {}) const {
    return congru(Words{"train", write_kind_job(sandbox, kind), "--out", run} + more);
  }
  double last(const std::string& figure) const { return events(run, "eval").back().numbers.at(figure); }

  Sandbox sandbox;
  Path run = sandbox / "run";
};

TEST_F(KindCommands, AClassifierLearnsAndLabels) {
  ASSERT_TRUE(succeeded(train_on_a_table("classifier", 400, set({"train.epochs=4"}))));
  EXPECT_EQ(last("accuracy"), 1);
  EXPECT_EQ(congru({"predict", run}, "w1 RED w2\r\n\n \nblue").out, "is red\n\n\nis blue\n");
  const std::string top = congru({"predict", run, "--top", "9"}, "w3 green\n").out;
  EXPECT_TRUE(top.starts_with("is green\t0.9")) << top;
  EXPECT_EQ(std::ranges::count(top, '\t'), 5);

  const std::string other =
      sandbox.write("other.csv", "words;tag\nred;is red\nred;is blue\nblue;is blue\nred;is pink\n");
  const Ended scored = congru({"eval", run, other, "--set", "data.columns.text=words"});
  EXPECT_TRUE(mentions(scored.out, {"accuracy 0.5000", "over 3 predictions",
                                    "0.3333  1.0000        1  is red", "1.0000  0.5000        2  is blue"}));
  // The F1 scores of the two labels are 1/2 and 2/3.
  EXPECT_TRUE(mentions(scored.out, {"macro_f1 0.5833", "1  is blue -> is red"}));
  EXPECT_TRUE(mentions(scored.err, {"warning", "\"is pink\"", "count as wrong"}));
  EXPECT_TRUE(
      mentions(congru({"predict", run, "--beam", "2"}).err, {"--beam means nothing to a classifier"}));
}

TEST_F(KindCommands, ARecommenderLearnsAndRecommends) {
  ASSERT_TRUE(succeeded(train_on_a_table("recommender", 400, set({"train.epochs=6"}))));
  EXPECT_EQ(last("mrr_at_20"), 1);
  EXPECT_EQ(congru({"predict", run, "--top", "1"}, "001 004\n\n027\t000\n").out, "007\n\n003\n");
  EXPECT_EQ(std::ranges::count(congru({"predict", run}, "001").out, '\t'), 9);
  const Ended all = congru({"predict", run, "--top", "99"}, "7");
  EXPECT_EQ(std::ranges::count(all.out, '\t'), 29);
  EXPECT_TRUE(mentions(all.err, {"knows only 0 of"}));
}

TEST_F(KindCommands, ATranslatorLearnsAndTranslates) {
  ASSERT_TRUE(succeeded(train_on_a_table(
      "translator", 1000,
      set({"train.epochs=7", "model.hidden=48", "model.embedding=48", "train.rate=0.005"}))));
  EXPECT_GT(last("bleu"), 90);
  EXPECT_EQ(congru({"predict", run}, "a b c\n\nh  g\n").out, "A B C\n\nH G\n");
  EXPECT_EQ(congru({"predict", run, "--beam", "1"}, "d a f e").out, "D A F E\n");
  const Ended scored =
      congru({"eval", run, sandbox.write("en", "d a f e\n"), sandbox.write("de", "D A F E\n"), "--json"});
  EXPECT_EQ(parse_record(scored.out).numbers.at("bleu"), 100);
}

TEST_F(KindCommands, TrainingDataTrainsTheJobThatInitPrints) {
  const std::vector<Words> cases{{"--kind", "translator", sandbox.write("a.en", sample_text(30)),
                                  sandbox.write("a.de", sample_text(30, 2))},
                                 {"--kind", "recommender", sandbox.write("log.csv", "who,item\n1,a\n1,b\n"),
                                  "--set", "data.columns.session=who"}};
  for (const Words& given : cases) {
    const Words data = given + set({"train.steps=3"});
    const Path printed = sandbox / (given[1] + "-printed");
    ASSERT_TRUE(succeeded(
        congru({"train", sandbox.write("job.toml", congru(Words{"init"} + data).out), "--out", printed})));
    ASSERT_TRUE(succeeded(congru(Words{"train", "--out", sandbox / given[1]} + data)));
    EXPECT_TRUE(read_file(printed / "model.safetensors") ==
                read_file(sandbox / given[1] / "model.safetensors"));
    EXPECT_TRUE(
        succeeded(congru(Words{"train", "--out", sandbox / given[1]} + given + set({"train.steps=4"}))));
  }
}

TEST_F(KindCommands, TheHoldoutIsSpreadOverATableThatIsSortedByLabel) {
  std::string table = "text,label\n";
  for (int row = 0; row < 600; ++row) table += fmt::format("a {},{}\n", row, row < 300 ? "x" : "y");
  const Ended ended = congru(Words{"train", sandbox.write("sorted.csv", table), "--out", sandbox / "sorted"} +
                             set({"train.steps=0"}));
  EXPECT_TRUE(mentions(read_file(sandbox / "sorted/metrics.jsonl"),
                       {R"("texts":15},{"label":"y")", R"("texts":15}])"}))
      << ended.err;
}

TEST_F(KindCommands, EvalPrintsTheLineThatTrainingWroteForTheBestWeights) {
  for (const char* kind : {"classifier", "recommender", "translator"}) {
    std::filesystem::remove_all(run);
    // With no rate after the first epoch, that one stays the best.
    const Ended trained = train_small_job(kind, set({"model.samples=4", "train.keep=best", "train.patience=2",
                                                     "train.epochs=9", "train.decay=0"}) +
                                                    Words{"--workers", "2"});
    EXPECT_TRUE(mentions(trained.out, {"the model after 9 steps"})) << trained.err;
    EXPECT_EQ(events(run, "step").size(), 27);
    const Ended scored = congru({"eval", run, sandbox / "test.tsv", "--json", "--device", "cpu"});
    EXPECT_TRUE(read_file(run / "metrics.jsonl").ends_with(scored.out) && succeeded(scored)) << scored.out;
    EXPECT_EQ(last("step"), 9);
  }
  std::filesystem::remove(run / "model.safetensors");
  EXPECT_TRUE(mentions(congru({"predict", run}).err, {"checkpoint of step 9"}));
  std::filesystem::remove_all(run / "checkpoints/step-00000009");
  EXPECT_TRUE(mentions(congru({"train", run / "job.toml", "--out", run}).err,
                       {"step-00000009 is damaged", "restore it"}));
}

TEST_F(KindCommands, AnUnfinishedRunAnswersFromItsCheckpoint) {
  ASSERT_TRUE(succeeded(train_small_job("translator", {"--workers", "2", "--servers", "2"})));
  const std::string expected = congru({"eval", run, sandbox / "test.tsv", "--json"}).out;
  std::filesystem::remove(run / "model.safetensors");
  const Ended ended = congru({"eval", run, sandbox / "test.tsv", "--json"});
  EXPECT_EQ(ended.out, expected);
  EXPECT_TRUE(mentions(ended.err, {"checkpoint of step 18"}));
}

TEST_F(KindCommands, ATiedModelStartsFromAStateDictWithBothNames) {
  ASSERT_TRUE(succeeded(train_small_job("recommender", set({"model.tied=true"}))));
  const SafetensorsReader saved(run / "model.safetensors");
  TensorValues tensors = read_tensors(run / "model.safetensors");
  tensors["output.weight"] = tensors["embedding.weight"];
  std::vector<NamedShape> shapes;
  for (const auto& entry : tensors)
    shapes.push_back(
        {entry.first,
         saved.tensors().at(entry.first == "output.weight" ? "embedding.weight" : entry.first).shape});
  SafetensorsWriter writer(sandbox / "state", shapes);
  for (const auto& entry : tensors) writer.write(entry.second);
  writer.finish();

  const double trained = last("loss");
  run = sandbox / "next";
  ASSERT_TRUE(succeeded(train_small_job("recommender", set({"model.tied=true", "train.steps=0",
                                                            "model.init=" + (sandbox / "state").string()}))));
  EXPECT_EQ(last("loss"), trained);
}

TEST_F(KindCommands, ATranslatorTakesARawTableWithoutAHeaderAndGivesPlainText) {
  std::string table;
  for (int row = 0; row < 40; ++row)
    table +=
        "I like cats.\t我喜欢猫。\tby A\nDo you like dogs?\t你喜欢狗吗？\tby B\nIt is late, "
        "Tom!\t很晚了，Tom！\tby C\n";
  const Ended trained = congru(Words{"train", sandbox.write("pairs.tsv", table), "--kind", "translator",
                                     "--out", run, "--device", "cpu"} +
                               set({"data.columns.source=1", "data.columns.target=2", "model.hidden=32",
                                    "model.embedding=32", "train.rate=0.01"}));
  ASSERT_TRUE(succeeded(trained));
  EXPECT_TRUE(
      mentions(trained.err, {"120 rows", "data.header = false", "data.tokens = subword", "tokenize=\"zh\""}));
  // Only what a model needs, in another place.
  std::filesystem::create_directory(sandbox / "copy");
  for (const char* file : {"job.toml", "vocab.json", "model.safetensors", "subwords.model"})
    std::filesystem::copy(run / file, sandbox / "copy");
  EXPECT_TRUE(mentions(congru({"predict", sandbox / "copy"}).err, {"target-subwords.model is missing"}));
  std::filesystem::copy(run / "target-subwords.model", sandbox / "copy");
  EXPECT_EQ(congru({"predict", sandbox / "copy"}, "It is late, Tom!\nI like cats.").out,
            "很晚了，Tom！\n我喜欢猫。\n");
  EXPECT_TRUE(congru({"predict", run, sandbox / "pairs.tsv"})
                  .out.starts_with("I like cats.\t我喜欢猫。\tby A\t我喜欢猫。\n"));
  EXPECT_NEAR(parse_record(congru({"eval", run, sandbox / "pairs.tsv", "--json"}).out).numbers.at("bleu"),
              100, 1e-9);
}

TEST_F(KindCommands, ATranslationMayBeAsLongAsThoseInTrainingAndACutOneGetsAWarning) {
  std::string target = "t0";
  for (int word = 1; word < 30; ++word) target += " t" + std::to_string(word);
  std::string table = "source,target\n";
  for (int row = 0; row < 80; ++row) table += "go," + target + "\n";
  ASSERT_TRUE(succeeded(
      congru(Words{"train", sandbox.write("long.csv", table), "--kind", "translator", "--out", run,
                   "--device", "cpu"} +
             set({"model.hidden=32", "model.embedding=32", "train.rate=0.02", "data.tokens=word"}))));
  const Ended whole = congru({"predict", run}, "go");
  EXPECT_EQ(whole.out + whole.err, target + "\n");
  const Ended cut = congru({"predict", run, "--length", "3"}, "\ngo");
  EXPECT_EQ(cut.out, "\nt0 t1 t2\n");
  EXPECT_TRUE(mentions(cut.err, {"standard input:2:", "was cut", "--length"}));
  EXPECT_TRUE(
      mentions(congru({"eval", run, sandbox / "long.csv", "--length", "29"}).err, {"80 translations"}));
}

TEST_F(KindCommands, InitFindsTurkishAndDecomposedAccentsDoNotMatter) {
  std::string table = "text,label\n";
  for (int row = 0; row < 20; ++row) table += "ışık iyi,a\ngöz kötü,b\n";
  ASSERT_TRUE(succeeded(
      congru(Words{"train", sandbox.write("tr.csv", table), "--kind", "classifier", "--out", run})));
  const Ended known = congru({"predict", run}, "IŞIK İYİ\ngo\u0308z\n");
  EXPECT_EQ(known.out + known.err, "a\nb\n");
  EXPECT_TRUE(
      mentions(congru({"predict", run}, "göz iyi kötü yok").err, {"knows only 3 of the input's 4 tokens"}));
}

TEST_F(KindCommands, PredictAnswersALineOfAPipeBeforeTheNextComes) {
  ASSERT_TRUE(succeeded(train_small_job("classifier")));
  const Path pipe = sandbox / "pipe";
  ASSERT_EQ(::mkfifo(pipe.c_str(), 0600), 0);
  const Process predict({{"sh", "-c", R"(exec "$0" predict "$1" <"$2")", beside_tests("congru"), run, pipe},
                         sandbox.write("out", "")});
  std::ofstream lines(pipe);
  for (int line = 1; line <= 2; ++line) {
    lines << "red\n" << std::flush;
    EXPECT_TRUE(eventually([&] { return std::ranges::count(read_file(sandbox / "out"), '\n') == line; }));
  }
}

}  // namespace
}  // namespace congru::test
