#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <regex>

#include "tests/support/kind_jobs.h"

// `congru predict` on tables, and the flags of a recommender.

namespace congru::test {
namespace {

class Scoring : public testing::Test {
 protected:
  void train(const std::string& kind, const std::string& table, const Words& more = {}) const {
    ASSERT_TRUE(succeeded(congru(
        Words{"train", sandbox.write("data.tsv", table), "--kind", kind, "--out", run, "--device", "cpu"} +
        set({"train.epochs=6", "model.hidden=32"}) + more)));
  }
  void train_on_colours(const Words& more = {}) const {
    train("classifier", sample_table("classifier", 300), more);
  }
  // With "P" for each probability.
  Ended predict(const std::string& name, std::string_view bytes, const Words& flags = {}) const {
    Ended ended = congru(Words{"predict", run, sandbox.write(name, bytes)} + flags);
    ended.out = std::regex_replace(ended.out, std::regex(R"(\b[01]\.\d{6}\b)"), "P");
    return ended;
  }

  Sandbox sandbox;
  Path run = sandbox / "run";
};

TEST_F(Scoring, ATableComesBackInItsOwnFormatWithItsCellsAsTheyWere) {
  train_on_colours();
  EXPECT_EQ(
      predict("a.csv", "id,text\n007,\"w1, \"\"red\"\"\nw2\"\n\n 1e5 ,blue,\n=A1,\n").out,
      "id,text,prediction,probability\n007,\"w1, \"\"red\"\"\nw2\",is red,P\n 1e5 ,blue,is blue,P\n=A1,,,\n");
  EXPECT_EQ(predict("b.csv", "\uFEFFMy export\r\nText;n\r\nred\r\n").out,
            "\uFEFFText;n;prediction;probability\nred;;is red;P\n");
  EXPECT_EQ(predict("c.txt", "text\tprediction\n\"w1\" green\tx\n").out,
            "text\tprediction\tnew_prediction\tnew_probability\n\"w1\" green\tx\tis green\tP\n");
  EXPECT_EQ(
      predict("d.csv", "text\nred\nText\n").out.find("text,prediction,probability\nred,is red,P\nText,is "),
      0);
  EXPECT_EQ(predict("e.jsonl", R"({"id": 1.10, "text": "red", "tags": [1]})").out,
            "{\"id\": 1.10, \"text\": \"red\", \"tags\": [1],\"prediction\":\"is red\",\"probability\":P}\n");
  EXPECT_TRUE(
      predict("f.csv", "id,text\n1,red\n", {"--top", "2"})
          .out.starts_with("id,text,prediction,probability,prediction_2,probability_2\n1,red,is red,P,is "));
}

TEST_F(Scoring, AnyOtherFileIsLines) {
  train_on_colours();
  EXPECT_EQ(predict("a.txt", "Question, red\nblue\n").out, "is red\nis blue\n");
  EXPECT_EQ(predict("a.txt", "red\ntext, blue\n").out, "is red\nis blue\n");
  EXPECT_EQ(std::ranges::count(predict("b.csv", "id,text\n1,\"a\nb\"\n", {"--lines"}).out, '\n'), 3);
  EXPECT_EQ(predict("c.csv", "id,words\n1,red\n", set({"data.columns.text=words"})).out,
            "id,words,prediction,probability\n1,red,is red,P\n");
}

TEST_F(Scoring, AModelWithNumberedColumnsTakesNamedOnesToo) {
  const std::string table = sample_table("classifier", 300);
  train("classifier", table.substr(table.find('\n') + 1), set({"data.columns={label=1,text=2}"}));
  EXPECT_EQ(predict("a.csv", "1,red\n2,blue\n").out, "1,red,is red,P\n2,blue,is blue,P\n");
  EXPECT_EQ(predict("b.csv", "text,id\nred,1\n").out, "text,id,prediction,probability\nred,1,is red,P\n");
  EXPECT_EQ(predict("c.txt", "red, w1\nblue, w1\n").out, "is red\nis blue\n");
}

TEST_F(Scoring, ANumberedColumnIsFoundByTheNameThatItHadInTraining) {
  std::string table = "label\tsummary\ttitle\n";
  for (int row = 0; row < 50; ++row) table += "is red\tred\tblue\nis blue\tblue\tred\n";
  train("classifier", table, set({"data.columns={label=1,text=2}"}));
  EXPECT_EQ(predict("a.csv", "id,title,summary\n1,blue,red\n").out,
            "id,title,summary,prediction,probability\n1,blue,red,is red,P\n");
}

TEST_F(Scoring, NoObjectIsLostAndATableMayHaveNoRows) {
  train_on_colours();
  EXPECT_EQ(predict("a.jsonl", "{\"text\":null}\n").out,
            "{\"text\":null,\"prediction\":\"\",\"probability\":null}\n");
  const Ended ended = predict("a.csv", "id,text\n");
  EXPECT_TRUE(succeeded(ended));
  EXPECT_EQ(ended.out, "id,text,prediction,probability\n");
}

TEST_F(Scoring, EachOfManyRowsGetsItsOwnPrediction) {
  train_on_colours();
  std::string table = "id,text\n";
  std::string expected = "id,text,prediction,probability\n";
  for (int row = 0; row < 2500; ++row) {
    const std::string colour = row % 3 == 0 ? "red" : "blue";
    const std::string cells = std::to_string(row) + "," + (row % 7 == 0 ? "w1 w2 " : "") + colour;
    table += cells + "\n";
    expected += fmt::format("{},is {},P\n", cells, colour);
  }
  EXPECT_TRUE(predict("a.csv", table).out == expected);
}

TEST_F(Scoring, APredictionIsNeverAFormula) {
  std::string table = "text\tlabel\n";
  for (int row = 0; row < 50; ++row) table += "a\t=SUM(A1,B1)\nb\t-1\nc\t@A1+1\nd\t+ve\n";
  train("classifier", table);
  const Ended ended = predict("a.csv", "text\na\nb\nc\nd\n");
  EXPECT_EQ(ended.out, "text,prediction,probability\na,\"'=SUM(A1,B1)\",P\nb,-1,P\nc,'@A1+1,P\nd,+ve,P\n");
  EXPECT_TRUE(mentions(ended.err, {"apostrophe before 2 cells"}));
  EXPECT_TRUE(mentions(predict("a.csv", "text\na\n", {"--json"}).out, {"\"prediction\":\"=SUM(A1,B1)\""}));
}

TEST_F(Scoring, JsonHasTheInputAndTheScores) {
  train_on_colours();
  const auto row =
      nlohmann::json::parse(predict("a.csv", "id,text\n007,red zzz\n", {"--json", "--top", "3"}).out);
  EXPECT_EQ(row["input"], (nlohmann::json{{"id", "007"}, {"text", "red zzz"}}));
  EXPECT_EQ(row["prediction"], "is red");
  EXPECT_EQ(row["unknown_tokens"], 1);
  double total = 0;
  for (const auto& label : row["top"]) total += label["probability"].get<double>();
  EXPECT_NEAR(total, 1, 1e-5);
  EXPECT_EQ(nlohmann::json::parse(congru({"predict", run, "--json"}, "\"blue\"").out)["input"], "\"blue\"");
}

TEST_F(Scoring, ABadLineKeepsTheAnswersBeforeIt) {
  train_on_colours(set({"data.tokens=word"}));
  for (const std::string& bad :
       {std::string("caf\xE9"), std::string(70'000, 'x'), std::string(2 << 20, ' ') + "x"}) {
    const Ended lines = predict("a.txt", "red\nblue\n" + bad + "\nred\n");
    EXPECT_EQ(lines.out, "is red\nis blue\n");
    EXPECT_TRUE(lines.status == 2 && mentions(lines.err, {"a.txt:3:"})) << lines.err;
    const Ended rows = predict("a.tsv", "id\ttext\n\n1\tred\n\n2\t" + bad + "\n3\tred\n");
    EXPECT_EQ(rows.out, "id\ttext\tprediction\tprobability\n1\tred\tis red\tP\n");
    EXPECT_TRUE(rows.status == 2 && mentions(rows.err, {"a.tsv:5:"})) << rows.err;
  }
}

TEST_F(Scoring, ATableOfEventsGivesARowForEachSessionAndRank) {
  train("recommender", sample_table("recommender", 400));
  EXPECT_EQ(
      predict("a.csv", "Session;item;time\n\"x;1\";004;2\n07;010;3\n\"x;1\";001;1\n", {"--top", "1"}).out,
      "Session;rank;prediction;probability\n\"x;1\";1;007;P\n07;1;013;P\n");
  EXPECT_EQ(std::ranges::count(predict("a.csv", "session,item\n1,004\n").out, '\n'), 11);
  EXPECT_EQ(predict("b.jsonl", R"({"session": "s", "item": "004"})", {"--top", "1"}).out,
            "{\"session\":\"s\",\"rank\":1,\"prediction\":\"007\",\"probability\":P}\n");
}

TEST_F(Scoring, ASessionWithNoKnownItemGetsTheMostPopularOnes) {
  train("recommender", "session\titem\n1\ta\n1\tb\n2\tb\n2\tb\n2\tc\n2\tc\n2\tb\n2\tb\n");
  const Ended ended = congru({"predict", run, "--top", "2"}, "x y\n");
  EXPECT_EQ(ended.out, "b\tc\n");
  EXPECT_TRUE(mentions(ended.err, {"1 session had no item", "most popular"}));
  const auto answer = nlohmann::json::parse(congru({"predict", run, "--json"}, "x").out);
  EXPECT_EQ(answer["popular"], true);
  EXPECT_EQ(answer["probability"], 0.625);
}

// The scores must be those that the lists of `predict` give.
TEST_F(Scoring, EvalAndPredictAgreeAtEachCutoffWithAndWithoutSeenItems) {
  train("recommender", sample_table("recommender", 100), set({"train.steps=5"}));
  // Its seen items fill most of a list of 21.
  Words long_session;
  for (int item = 29; item > 3; --item) long_session.push_back(fmt::format("{:03}", item));
  const std::vector<Words> sessions{
      {"001", "009", "001", "017", "004", "020"}, {"003", "002", "011"}, long_session};
  std::string table = "session,item\n";
  std::string prefixes;
  Words targets;
  for (const Words& session : sessions) {
    std::string prefix;
    for (const std::string& item : session) {
      table += session[0] + "," + item + "\n";
      if (!prefix.empty()) {
        prefixes += prefix + "\n";
        targets.push_back(item);
      }
      prefix += item + " ";
    }
  }
  for (const Words& flags : {Words{}, Words{"--exclude-seen"}}) {
    const Record scores = parse_record(
        congru(Words{"eval", run, sandbox.write("test.csv", table), "--json", "--at", "2,5"} + flags).out);
    std::istringstream lists(congru(Words{"predict", run, "--top", "30"} + flags, prefixes).out);
    std::map<std::string, double> expected;
    int listed = 0;
    for (const std::string& target : targets) {
      std::string list;
      std::getline(lists, list);
      const std::size_t rank = list.find(target) / 4 + 1;
      listed += list.find(target) != std::string::npos ? 1 : 0;
      for (const std::size_t cutoff : {2, 5, 20}) {
        expected["recall_at_" + std::to_string(cutoff)] += rank <= cutoff ? 1.0 / 32 : 0;
        expected["mrr_at_" + std::to_string(cutoff)] +=
            rank <= cutoff ? 1.0 / 32 / static_cast<double>(rank) : 0;
      }
    }
    for (const auto& [name, value] : expected) EXPECT_NEAR(scores.numbers.at(name), value, 1e-9) << name;
    // One target is an item of its own session.
    EXPECT_EQ(listed, flags.empty() ? 32 : 31);
  }
}

}  // namespace
}  // namespace congru::test
