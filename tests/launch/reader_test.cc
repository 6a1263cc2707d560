#include <fmt/format.h>
#include <zlib.h>
#include <nlohmann/json.hpp>

#include "library/congru/predictor.h"
#include "models/reader/answers.h"
#include "tests/support/kind_jobs.h"

namespace congru::test {
namespace {

using Json = nlohmann::json;

TEST(Answers, AreScoredAsSquadsScriptDoes) {
  const auto scored = [](std::string_view answer, const std::vector<std::string_view>& right) {
    const AnswerScore score = score_answer(answer, right);
    return std::pair(score.exact_match, score.f1);
  };
  EXPECT_EQ(scored("The  Éiffel Tower!", {"a tower", "éiffel tower"}), std::pair(1.0, 1.0));
  EXPECT_EQ(scored("U.S.", {"US"}), std::pair(1.0, 1.0));
  EXPECT_EQ(scored("theatre", {"atre"}), std::pair(0.0, 0.0));
  EXPECT_EQ(scored("red red cat dog", {"red bird", "fish"}), std::pair(0.0, 1.0 / 3));
  // An article ends at any character that is not a letter or a digit, and only ASCII punctuation goes.
  EXPECT_EQ(scored("the–end", {"–end"}), std::pair(1.0, 1.0));
  EXPECT_EQ(scored("1–2", {"12"}), std::pair(0.0, 0.0));
  EXPECT_EQ(scored("北京大市", {"北京大"}), std::pair(0.0, 6.0 / 7));
  EXPECT_EQ(scored("the", {"an"}), std::pair(1.0, 0.0));
}

TEST(Answers, AreFoundAtTheirStartOrElseAsWholeWords) {
  const std::string passage = "Émile’s cart, an art; more art.";
  const std::vector<Range> words = words_in(passage, TokenKind::kPunctuation);
  ASSERT_EQ(words.size(), 11);
  const auto found = [&](const std::string& answer, std::optional<Index> start) {
    const auto place = find_answer(passage, words, {.answers = {answer}, .start = start});
    return place ? std::optional(place->words) : std::nullopt;
  };
  EXPECT_EQ(found("art", {}), (Range{6, 1}));
  EXPECT_EQ(found("art", 9), (Range{3, 1}));
  EXPECT_EQ(found("art", 27), (Range{9, 1}));
  EXPECT_EQ(found(" art ", 25), (Range{9, 1}));
  EXPECT_EQ(found("mile’s", {}), (Range{0, 3}));
  EXPECT_EQ(found("An\nArt", 17), (Range{5, 2}));
  EXPECT_EQ(found("arts", 17), std::nullopt);
}

class Reader : public testing::Test {
 protected:
  Ended train(const std::string& run, const std::string& data, const Words& more = {}) {
    return congru(Words{"train", job, "--out", sandbox / run} +
                  set({"data.train=" + data, "data.valid=[]", "data.test=[]", "train.steps=2"}) + more);
  }
  Path trained() {
    EXPECT_TRUE(succeeded(congru(Words{"train", job, "--out", sandbox / "run"} +
                                 set({"train.epochs=60", "train.clip=5", "model.dropout=0"}))));
    return sandbox / "run";
  }

  Sandbox sandbox;
  std::string job = write_kind_job(sandbox, "reader");
  Json squad = Json::parse(R"({"version": "1.1", "data": [{"title": "T", "paragraphs": [
    {"context": "Red émeu, red cat", "qas": [
      {"id": "a", "question": "Which?", "answers": [{"text": "cat", "answer_start": 14}, {"text": "red cat"}]},
      {"id": "b", "question": "Which bird?", "answers": [{"text": "émeu", "answer_start": 4}]}]},
    {"context": "A dog", "qas": [{"id": "c", "question": "Who?", "answers": [{"text": "dog"}]}]}]}]})");
};

TEST_F(Reader, LearnsAndGivesAnswersAsThePassageSpellsThem) {
  const Path run = trained();
  const Record test = events(run, "eval").back();
  EXPECT_GT(test.numbers.at("exact_match"), 90);
  const Ended scored = congru({"eval", run, sandbox / "test.tsv", "--json"});
  EXPECT_EQ(parse_record(scored.out).numbers.at("f1"), test.numbers.at("f1"));

  const std::string line = "émeu w1 , dark  blue\tWhich colour?";
  EXPECT_EQ(congru({"predict", run}, line + "\n\n\tWhich?\n").out, "dark  blue\n\n\n");
  const Json answer = Json::parse(congru({"predict", run, "--json"}, line + "\n").out);
  EXPECT_EQ(answer["start"], 10);
  EXPECT_EQ(answer["end"], 20);
  EXPECT_GT(answer["score"], 0.5);
  const Prediction prediction = Predictor(run, {.device = "cpu"}).predict(line);
  EXPECT_EQ(prediction.text, "dark  blue");
  EXPECT_EQ(prediction.span, (Prediction::Span{10, 20, answer["score"]}));

  const Path table =
      sandbox.write("asked.csv", "Question,Context\n\"Which\tanimal is it?\",\"w2 , Dog green\"\n");
  EXPECT_EQ(congru({"predict", run, table}).out,
            "Question,Context,prediction\n\"Which\tanimal is it?\",\"w2 , Dog green\",Dog\n");
  const Ended named = congru({"predict", run, sandbox.write("asked.json", squad.dump()), "--json"});
  EXPECT_EQ(std::ranges::count(named.out, '\n'), 3);
  EXPECT_TRUE(named.out.starts_with(R"({"id":"a",)"));

  // Training saw five words of a passage.
  EXPECT_EQ(congru({"predict", run}, "w1 , w2 ! w3 , w4 ! w5 , Dog\tWhich animal is it?\n").out, "Dog\n");
  EXPECT_TRUE(mentions(congru({"predict", run}, "Which colour?\n").err, {":1:", "no tab"}));
  EXPECT_TRUE(
      mentions(congru({"predict", run}, std::string(16'385, '!') + "\tWhich?\n").err, {":1:", "16,384"}));
  EXPECT_TRUE(
      mentions(congru({"predict", run}, "red\tWhich?\nred\tWhich?\tred\n").err, {":2:", "too many tabs"}));
  EXPECT_TRUE(mentions(congru({"predict", run, "--top", "2"}, "").err, {"--top means nothing"}));
}

TEST_F(Reader, ReadsSquadsJsonAndTablesAlike) {
  const std::string text = "\uFEFF" + squad.dump(2);
  const Path zipped = sandbox / "squad.JSON.gz";
  gzFile file = gzopen(zipped.c_str(), "wb");
  gzwrite(file, text.data(), text.size());
  gzclose(file);
  ASSERT_TRUE(succeeded(train("json", sandbox.write("squad.json", squad.dump()))));
  const std::string table =
      "My questions\n\nAnswer;Question;Context;answer_start\r\ncat;Which?;Red émeu, red cat;14.0\r\nred "
      "cat;Which?;Red émeu, red cat;\r\n;;;\r\n"
      "dog;Who?;A dog;\r\némeu;Which bird?;Red émeu, red cat;4\r\n";
  const Json records = Json::parse(R"([
    {"context": "Red émeu, red cat", "question": "Which?", "answers": {"text": ["cat"], "answer_start": ["14"]}},
    {"passage": "A dog", "question": "Who?", "answer": "Dog"},
    {"context": "Red émeu, red cat", "question": "Which bird?", "answers": {"text": ["émeu"]}}])");
  std::string lines;
  for (const Json& record : records) lines += "\n" + record.dump();
  for (const Path& data :
       {zipped, Path(sandbox.write("table.csv", table)), Path(sandbox.write("list.json", records.dump())),
        Path(sandbox.write("lines.jsonl", lines))}) {
    const std::string run = "run" + data.extension().string();
    ASSERT_TRUE(succeeded(train(run, data)));
    EXPECT_TRUE(read_file(sandbox / run / "model.safetensors") ==
                read_file(sandbox / "json/model.safetensors"))
        << data;
  }
  const Json vocabulary = Json::parse(read_file(sandbox / "json/vocab.json"));
  EXPECT_EQ(std::ranges::count(vocabulary["tokens"], "red"), 1);
  EXPECT_EQ(std::ranges::count(vocabulary["tokens"], "Red"), 0);
  EXPECT_EQ(std::ranges::count(vocabulary["characters"], "R"), 1);
}

TEST_F(Reader, CountsTheQuestionsThatItLeavesOutAndNamesTheFirstFew) {
  std::string table = "passage,question,answer\na b,q,a\na b c d e f g,q,g\nc d,q,\n";
  for (int row = 0; row < 4; ++row) table += fmt::format("x{} y,q,z\n", row);
  const Ended ended = train("run", sandbox.write("t.csv", table));
  EXPECT_TRUE(succeeded(ended));
  EXPECT_TRUE(mentions(
      ended.err,
      {"1 question to train on",
       "1 question left out, since the answer lies beyond the first 5 tokens (train.length): t.csv:3",
       "empty passage, question or answer: t.csv:4", "4 questions left out, since the passage does not hold",
       "The first are t.csv:5, t.csv:6 and t.csv:7"}));
  EXPECT_TRUE(mentions(train("none", sandbox.write("u.csv", "passage,question,answer\na,q,b\n")).err,
                       {"no question can be used", "u.csv:2"}));
}

TEST_F(Reader, NoticesWrongStartsAndAScriptWithoutSpaces) {
  const std::string table = sandbox.write(
      "t.csv", "passage,question,answer,start\n他住在北京,哪里,北京,3\n他住在上海,哪里,上海,9\n");
  EXPECT_TRUE(mentions(train("run", table).err,
                       {"1 question with an answer that is not at its given start", "t.csv:3",
                        "2 questions with an answer that begins or ends inside a token"}));
  EXPECT_TRUE(mentions(congru({"eval", sandbox / "run", table}).out, {"over 2 questions"}));
  EXPECT_TRUE(mentions(congru({"init", table, "--kind", "reader"}).out, {"tokens = \"char\""}));
  EXPECT_TRUE(
      mentions(congru({"init", sandbox.write("squad.json", squad.dump())}).err, {"add --kind", "reader"}));
}

TEST_F(Reader, CountsAStartFromTheBlanksBeforeAPassage) {
  const std::string passage = "        a cat or cat";
  const Json record{{"context", passage}, {"question", "Who?"}, {"answer", "cat"}, {"answer_start", 10}};
  ASSERT_TRUE(succeeded(train("json", sandbox.write("a.json", Json::array({record}).dump()))));
  const std::string header = "context,question,answer,answer_start\n";
  for (const std::string& data :
       {sandbox.write("a.jsonl", record.dump()),
        sandbox.write("a.csv", fmt::format("{}{},Who?,cat,10", header, passage)),
        sandbox.write("b.csv", fmt::format("{}\"{}\",Who?,cat,10", header, passage))}) {
    const std::string run = "run-" + Path(data).filename().string();
    ASSERT_TRUE(succeeded(train(run, data)));
    EXPECT_TRUE(read_file(sandbox / run / "model.safetensors") ==
                read_file(sandbox / "json/model.safetensors"))
        << data;
    const Json answer = Json::parse(congru({"predict", sandbox / run, data, "--json"}).out);
    EXPECT_EQ(answer["input"]["context"], passage);
    EXPECT_TRUE(passage.substr(answer["start"]).starts_with(answer["prediction"].get<std::string>()))
        << answer;
  }
}

TEST_F(Reader, CountsAQuestionWithoutAnAnswerAsWrong) {
  ASSERT_TRUE(succeeded(train("run", sandbox / "train.tsv")));
  const Ended ended = congru({"eval", sandbox / "run",
                              sandbox.write("a.csv", "passage,question,answer\ncat,Who?,cat\ndog,Why?,\n")});
  EXPECT_TRUE(mentions(ended.out, {"exact_match 50.00, f1 50.00, over 2 questions"})) << ended.err;
}

TEST_F(Reader, HoldsOutAPassageWholeAndLeavesRoomForLongAnswers) {
  Json paragraphs;
  for (int at = 0; at < 300; ++at) {
    const std::string answer = fmt::format("town{} a b c d e f g h i j k l m n o p q r s", at % 100);
    paragraphs.push_back({{"context", answer + " end"},
                          {"qas", {{{"question", fmt::format("q{}", at / 100)}, {"answers", {answer}}}}}});
  }
  const std::string data = sandbox.write("a.json", Json{{"data", {{{"paragraphs", paragraphs}}}}}.dump());
  ASSERT_TRUE(succeeded(train("run", data, set({"train.length=30", "data.holdout=0.1"}))));
  const auto tokens =
      Json::parse(read_file(sandbox / "run/vocab.json"))["tokens"].get<std::vector<std::string>>();
  EXPECT_EQ(std::ranges::count_if(tokens, [](const std::string& token) { return token.starts_with("town"); }),
            90);
  EXPECT_TRUE(mentions(read_file(sandbox / "run/job.toml"), {"longest_answer = 25"}));
}

TEST_F(Reader, RefusesBrokenFilesAndKeysThatItHasNoUseFor) {
  const auto refusal = [&](const std::string& data, const Words& more = {}) {
    const Ended ended = train("refused", data, more);
    EXPECT_EQ(ended.status, 2) << ended.err;
    return ended.err;
  };
  EXPECT_TRUE(mentions(refusal(sandbox.write("cut.json", "{\n\"data\": [")), {"cut.json:1:", "not closed"}));
  EXPECT_TRUE(mentions(refusal(sandbox.write("other.json", R"({"context": "a"})")),
                       {"other.json:1:", "data.columns.question"}));
  EXPECT_TRUE(
      mentions(refusal(sandbox.write("list.json", R"([{"context": "a"}])")), {"list.json:1:", "question"}));
  EXPECT_TRUE(
      mentions(refusal(sandbox.write("lines.jsonl", R"({"answers": []})")), {"lines.jsonl:1", "context"}));
  squad["data"][0]["paragraphs"][1].erase("context");
  EXPECT_TRUE(mentions(refusal(sandbox.write("lacking.json", squad.dump())), {"article 1", "context"}));
  EXPECT_TRUE(mentions(refusal(sandbox.write("start.csv", "passage,question,answer,start\na,q,a,first\n")),
                       {"start.csv:2", "whole number"}));
  for (const std::string key : {"model.tied=true", "model.samples=3", "train.smoothing=0.1",
                                "data.tokens=subword", "model.bidirectional=false", "data.columns.label=x"})
    EXPECT_TRUE(mentions(refusal(sandbox / "train.tsv", set({key})), {"reader"})) << key;
  EXPECT_TRUE(
      mentions(refusal(sandbox / "train.tsv", set({"model.kind=translator", "model.longest_answer=3"})),
               {"is for a reader"}));
}

TEST_F(Reader, GoesOnFromAnEarlierRunWithNewWordsAndLetters) {
  ASSERT_TRUE(succeeded(train("first", sandbox / "train.tsv", set({"model.character_hidden=4"}))));
  const Path more = sandbox.write("more.csv", "passage,question,answer\nżubr żubr cat,Which?,cat\n");
  ASSERT_TRUE(
      succeeded(congru(Words{"train", more, "--from", sandbox / "first", "--out", sandbox / "second"} +
                       set({"train.steps=0"}))));
  const TensorValues first = read_tensors(sandbox / "first/model.safetensors");
  for (const auto& [name, values] : read_tensors(sandbox / "second/model.safetensors")) {
    EXPECT_EQ(values.size() > first.at(name).size(), name.ends_with("embedding.weight")) << name;
    EXPECT_TRUE(std::ranges::equal(first.at(name), std::span(values).first(first.at(name).size()))) << name;
  }
}

// Four of the rows repeat a question.
TEST_F(Reader, HasAJobSuggestedForIt) {
  const Ended ended =
      congru({"init", sandbox.write("many.tsv", sample_table("reader", 400)), "--kind", "reader"});
  EXPECT_TRUE(mentions(ended.out, {"A reader for 396 questions", "holdout"}));
  EXPECT_TRUE(
      succeeded(congru(Words{"train", sandbox.write("suggested.toml", ended.out), "--out", sandbox / "run"} +
                       set({"train.steps=1"}))));
}

}  // namespace
}  // namespace congru::test
