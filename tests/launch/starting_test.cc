#include <nlohmann/json.hpp>

#include "tests/support/kind_jobs.h"

// Runs that start from pretrained vectors, or from another run.

namespace congru::test {
namespace {

class Starting : public testing::Test {
 protected:
  Ended train(const std::string& run, const std::string& table, const Words& more) const {
    const bool is_table = table.find('\t') != std::string::npos;
    return congru(Words{"train", sandbox.write(run + (is_table ? ".tsv" : ".txt"), table), "--out",
                        sandbox / run, "--device", "cpu"} +
                  more);
  }
  Words list_of(const std::string& run, const std::string& key) const {
    return nlohmann::json::parse(read_file(sandbox / run / "vocab.json")).at(key);
  }
  // By token.
  TensorValues embedding_of(const std::string& run) const {
    const Words tokens = list_of(run, "tokens");
    const std::vector<float> all = read_tensors(sandbox / run / "model.safetensors").at("embedding.weight");
    const Index cols = std::ssize(all) / std::ssize(tokens);
    TensorValues rows;
    for (Index id = 0; id < std::ssize(tokens); ++id)
      rows[tokens[id]].assign(all.begin() + id * cols, all.begin() + (id + 1) * cols);
    return rows;
  }
  Ended with_vectors(const std::string& vectors, const Words& more = {}) const {
    std::filesystem::remove_all(sandbox / "run");
    return train(
        "run", "text\tlabel\nThe cat, the cat\tx\nthe dog, rare dog, cow cow\ty\n",
        classifier + set({"train.steps=0", "model.vectors=" + sandbox.write("vectors", vectors)}) + more);
  }

  const Words classifier{"--kind", "classifier"};
  Sandbox sandbox;
};

TEST_F(Starting, VectorsStartTheirRowsSetTheWidthAndJoinTheVocabulary) {
  const std::string lines = "The 9 9\nfox 5 6\nthe 1 2 \r\nnew york 7 7\nCat -3 4e-1\nowl 0 1\nrare 8 8\n";
  for (const std::string& file : {lines, "\uFEFF7 2\n" + lines + "\n"}) {
    ASSERT_TRUE(succeeded(with_vectors(file)));
    EXPECT_EQ(list_of("run", "tokens"),
              (Words{"<unk>", "<eos>", ",", "the", "cat", "cow", "dog", "rare", "fox", "owl"}));
    const TensorValues rows = embedding_of("run");
    EXPECT_EQ(rows.at("the"), (std::vector<float>{1, 2}));
    EXPECT_EQ(rows.at("cat"), (std::vector<float>{-3, 0.4F}));
    EXPECT_EQ(rows.at("fox"), (std::vector<float>{5, 6}));
    EXPECT_LT(std::abs(rows.at("cow").at(0)), 0.71);
  }
  const Ended similar = congru({"similar", sandbox / "run", "--top", "1", "--json"}, "FOX\nyak\n");
  EXPECT_TRUE(mentions(similar.out, {R"({"input":"FOX","top":[{"name":"rare","similarity":0.99589)",
                                     R"({"input":"yak","top":[]})"}));
  EXPECT_TRUE(mentions(similar.err, {"standard input:2:", "unknown"}));
  EXPECT_EQ(congru({"similar", sandbox / "run", "--top", "1"}, "fox\n\nrare").out, "rare\n\nfox\n");

  ASSERT_TRUE(succeeded(with_vectors(lines, set({"data.max_vocabulary=9"}))));
  EXPECT_EQ(list_of("run", "tokens").back(), "fox");
}

TEST_F(Starting, VectorsThatAreBrokenOrDoNotFitAreRefused) {
  using std::string_literals::operator""s;
  const auto refusal = [&](const std::string& vectors, const Words& more = {}) {
    const Ended ended = with_vectors(vectors, more);
    return ended.status == 2 ? ended.err : "";
  };
  for (const std::string line : {"cat 1", "cat 1 nan", "cat 1,5 2,5", "cat 0.5 1 2", "cat 1 x"})
    EXPECT_TRUE(mentions(refusal("the 1 2\n" + line), {"vectors:2:", "2 finite numbers"})) << line;
  EXPECT_TRUE(mentions(refusal("3 2\nthe 1 2\n"), {"1 vector", "promises 3"}));
  EXPECT_TRUE(mentions(refusal("1 2\nthe \0\0\x80?\0\0\0@\n"s), {"vectors:2:", "binary=False"}));
  EXPECT_TRUE(mentions(refusal("der 1 2\n"), {"none of the training data's tokens"}));
  EXPECT_TRUE(mentions(refusal("the,1,2\n"), {"vectors:1:", "GloVe"}));
  EXPECT_TRUE(mentions(refusal("the 1 2\n", set({"model.embedding=3"})), {"must be 2"}));
  EXPECT_TRUE(mentions(refusal("the 1 2\n", set({"data.tokens=subword"})), {"whole words"}));
  EXPECT_TRUE(mentions(refusal("the 1 2\n", set({"model.frozen=embeding"})),
                       {"matches no parameter", "embedding.weight"}));
  EXPECT_TRUE(mentions(refusal("the 1 2\n", set({"model.frozen=*"})), {"nothing to train"}));
}

TEST_F(Starting, FromARunKnownTokensAndLabelsKeepTheirRows) {
  ASSERT_TRUE(succeeded(
      train("old", sample_table("classifier", 100), classifier + set({"model.hidden=6", "train.epochs=1"}))));
  const Words from{"--from", sandbox / "old"};
  const std::string table = "label\ttext\nis pink\tPINK pink w1\nis red\tred\n";
  const Ended ended = train("new", table, from + set({"train.steps=0"}));
  ASSERT_TRUE(succeeded(ended));
  EXPECT_TRUE(mentions(ended.err, {"3 labels kept, 1 new"}));
  EXPECT_EQ(list_of("new", "tokens"), list_of("old", "tokens") + Words{"pink"});
  EXPECT_EQ(list_of("new", "labels"), list_of("old", "labels") + Words{"is pink"});
  const TensorValues now = read_tensors(sandbox / "new/model.safetensors");
  for (const auto& [name, values] : read_tensors(sandbox / "old/model.safetensors"))
    EXPECT_TRUE(std::equal(values.begin(), values.end(), now.at(name).begin())) << name;

  EXPECT_TRUE(
      mentions(train("wider", table, from + set({"model.hidden=7"})).err, {"model.hidden is 7", "has 6"}));
  EXPECT_TRUE(mentions(train("old", table, from).err, {"overwrite the run that it starts from"}));
  EXPECT_TRUE(mentions(train("lost", table, {"--from", sandbox / "nothing"}).err, {"has no job.toml"}));
}

TEST_F(Starting, FromARunOnOneNewLabelTheOldOnesAreStillKnown) {
  ASSERT_TRUE(succeeded(train("old", sample_table("classifier", 300),
                              classifier + set({"model.hidden=16", "train.epochs=5"}))));
  std::string table = "label\ttext\n";
  for (int row = 0; row < 60; ++row) table += "is pink\tw" + std::to_string(row % 20) + " pink\n";
  const Words from = Words{"--from", sandbox / "old"} + set({"train.slices=2"});
  ASSERT_TRUE(succeeded(train("new", table, from)));
  EXPECT_EQ(congru({"predict", sandbox / "new"}, "w1 pink\nw1 red\nw2 green\nblue\n").out,
            "is pink\nis red\nis green\nis blue\n");
  EXPECT_TRUE(mentions(train("bare", table, from + set({"data.replay=0", "train.steps=0"})).err,
                       {"will forget", "\"is red\""}));

  // Stopped on a cluster and resumed alone, it has the same bits.
  const Words flat = from + set({"train.decay=1", "train.decay_after=1", "train.steps=12"});
  ASSERT_TRUE(succeeded(train("whole", table, flat)));
  ASSERT_TRUE(succeeded(
      train("resumed", table, flat + Words{"--workers", "2", "--servers", "2"} + set({"train.steps=5"}))));
  ASSERT_TRUE(succeeded(train("resumed", table, flat)));
  EXPECT_TRUE(read_file(sandbox / "resumed/model.safetensors") ==
              read_file(sandbox / "whole/model.safetensors"));
}

TEST_F(Starting, EveryKindHasTheSameWeightsWhenItStartsFromItsOwnRun) {
  for (const std::string kind : {"language", "classifier", "recommender", "translator"}) {
    const std::string table = kind == "language" ? sample_text(200) : sample_table(kind, 100);
    ASSERT_TRUE(succeeded(train(
        kind, table, Words{"--kind", kind} + set({"train.steps=3", "model.hidden=8", "model.embedding=8"}))));
    ASSERT_TRUE(succeeded(train(kind + "2", table,
                                Words{"--from", sandbox / kind, "--workers", "2"} + set({"train.steps=0"}))));
    EXPECT_TRUE(read_tensors(sandbox / kind / "model.safetensors") ==
                read_tensors(sandbox / (kind + "2") / "model.safetensors"))
        << kind;
  }
}

TEST_F(Starting, WeightsFromARunWithAnotherVocabularyFollowTheirTokens) {
  const Words keys = Words{"--kind", "recommender"} + set({"train.steps=0", "model.hidden=4"});
  ASSERT_TRUE(
      succeeded(train("old", "session\titem\n1\ta\n1\ta\n1\tb\n1\tc\n", keys + set({"train.seed=9"}))));
  const Words init = keys + set({"model.init=" + (sandbox / "old/model.safetensors").string()});
  ASSERT_TRUE(succeeded(train("new", "session\titem\n1\tc\n1\tc\n1\ta\n1\td\n", init)));
  EXPECT_EQ(list_of("new", "tokens"), (Words{"<unk>", "<eos>", "c", "a", "d"}));
  for (const char* item : {"a", "c"}) EXPECT_EQ(embedding_of("new").at(item), embedding_of("old").at(item));
  EXPECT_TRUE(mentions(train("other", "session\titem\n1\tx\n1\ty\n1\tz\n", init).err,
                       {"none of this data's tokens"}));
}

}  // namespace
}  // namespace congru::test
