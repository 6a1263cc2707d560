#include "tests/support/program.h"

// What `congru predict` takes for a table, and what for lines.

namespace congru::test {
namespace {

class PredictInput : public testing::Test {
 protected:
  void SetUp() override {
    std::string rows = "text,label\n";
    for (int row = 0; row < 20; ++row) rows += "tr\xE8s fine,good\ntr\xE8s dull,bad\n";
    ASSERT_TRUE(succeeded(congru(Words{"train", sandbox.write("films.csv", rows), "--out", run} +
                                 set({"data.encoding=windows-1252", "train.epochs=10"}))));
  }
  Ended predict(const std::string& name, std::string_view bytes, const Words& flags = {}) const {
    return congru(Words{"predict", run, sandbox.write(name, bytes)} + flags);
  }

  Sandbox sandbox;
  Path run = sandbox / "run";
};

TEST_F(PredictInput, ATableThatIsPipedInIsATable) {
  for (const std::string table :
       {"text\nfine\n", "My export\n\nid;text\n1;fine\n", "id, text\n1, fine\n",
        "[\n {\n  \"text\": \"fine\"\n }\n]\n", "{ \"text\": \"fine\" }\n",
        "id,text,note\n1,fine,dull dull dull\n", "text\tnote\nfine\tdull dull dull\n",
        "{\"text\": \"fine\", \"note\": \"dull dull dull\"}\n"}) {
    const Ended piped = congru({"predict", run}, table);
    EXPECT_TRUE(mentions(piped.out, {"prediction", "good"})) << piped.err;
    EXPECT_EQ(piped.out, predict("export.txt", table).out);
  }
  EXPECT_TRUE(
      mentions(congru(Words{"predict", run} + set({"data.columns.text=b"}), "a,b\ndull dull,fine\n").out,
               {"fine,good"}));
}

TEST_F(PredictInput, ATableWithoutTheColumnIsRefusedAndLinesStayLines) {
  const Ended ended = predict("new.csv", "id,feedback\n1,fine\n");
  EXPECT_EQ(ended.status, 2);
  EXPECT_TRUE(mentions(ended.err, {"data.columns.text=NAME", "--lines"}));
  EXPECT_TRUE(
      mentions(congru({"predict", run}, "fine,x\ndull,y\nfine,z\n").err, {"looks like a table", "--lines"}));
  EXPECT_EQ(predict("new.csv", "fine\ndull\n", {"--lines"}).out, "good\nbad\n");
  EXPECT_EQ(predict("new.txt", "Text, a fine film\nwell, dull\n").out, "good\nbad\n");
}

TEST_F(PredictInput, AFileMayBeInUtf8OrAsTheTrainingFilesWere) {
  for (const char* bytes : {"name,text\nRenée,très fine\n", "name,text\nRen\xE9\x65,tr\xE8s fine\n"})
    EXPECT_TRUE(mentions(predict("new.csv", bytes).out, {"Renée,très fine,good"}));
  EXPECT_FALSE(mentions(congru({"eval", run, sandbox.write("test.csv", "text,label\ntrès fine,good\n")}).err,
                        {"<unk>"}));
}

}  // namespace
}  // namespace congru::test
