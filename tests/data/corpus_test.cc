#include "data/text_corpus.h"

#include <zlib.h>

#include "base/error.h"
#include "tests/support/sandbox.h"

namespace congru::test {
namespace {

using namespace std::string_literals;

class Scan : public testing::Test {
 protected:
  // The tokens of a split, with "|" after each.
  std::string split(Split which) const {
    std::string text;
    const MappedArray<TokenId> ids(ids_file(sandbox.path(), which));
    for (const TokenId id : ids.values()) (text += corpus.lexicon.inputs.token(id)) += '|';
    return text;
  }
  std::string tokens(std::string_view bytes, DataSpec data = {}) {
    data.train = {sandbox.write("text", bytes)};
    corpus = scan_text({.data = data}, sandbox.path());
    return split(Split::kTrain);
  }
  std::string refusal(std::string_view bytes, const DataSpec& data = {}) {
    return message_of<UsageError>([&] { tokens(bytes, data); });
  }
  std::string gzipped(std::string_view bytes) const {
    gzFile file = gzopen((sandbox / "packed").c_str(), "wb");
    gzwrite(file, bytes.data(), static_cast<unsigned>(bytes.size()));
    gzclose(file);
    return read_file(sandbox / "packed");
  }

  Sandbox sandbox;
  Corpus corpus;
};

TEST_F(Scan, WaysOfSavingAFileChangeNoWord) {
  const std::string clean = tokens("a b\nc\n");
  const std::string fingerprint = corpus.fingerprint;
  EXPECT_EQ(clean, "a|b|<eos>|c|<eos>|");
  for (const std::string& bytes :
       {"\xEF\xBB\xBF"s + "a b\nc\n", "a b\r\nc\r\n"s, "a b\rc\r"s, "a b\nc"s, "\n\n a \t b \n \t\n\nc\n\n"s,
        "a\u00A0b\u3000\nc\n"s, gzipped("a b\nc\n")}) {
    EXPECT_EQ(tokens(bytes), clean);
    EXPECT_EQ(corpus.fingerprint, fingerprint);
  }
}

TEST_F(Scan, CharactersAreCodePointsAndKeepBlankLines) {
  EXPECT_EQ(tokens("é 語\r\n\r\n😀", {.tokens = TokenKind::kChar}), "é| |語|<eos>|<eos>|😀|<eos>|");
}

TEST_F(Scan, LowercaseIsUnicodes) {
  EXPECT_EQ(tokens("The ÉTÉ ΟΔΟΣ", {.lowercase = true}), "the|été|οδος|<eos>|");
}

TEST_F(Scan, PunctuationIsSplitOffLettersMarksAndDigits) {
  EXPECT_EQ(tokens("Don't pay £3.50... e\u0301t\u00E9_2! नमस्ते 你好。", {.tokens = TokenKind::kPunctuation}),
            "Don|'|t|pay|£|3|.|50|.|.|.|e\u0301t\u00E9|_|2|!|नमस्ते|你好|。|<eos>|");
}

TEST_F(Scan, NormalizationGivesOneSpellingOfAWord) {
  const char* text = "caf\u00E9 cafe\u0301 \uFB01n \uFF21 a\u00A8b";
  EXPECT_EQ(tokens(text, {.normalize = Normalization::kNfc}), "café|café|\uFB01n|\uFF21|a\u00A8b|<eos>|");
  EXPECT_EQ(tokens(text, {.normalize = Normalization::kNfkc}), "café|café|fin|A|a|\u0308b|<eos>|");
  EXPECT_EQ(tokens("e\u0301\u00A0", {.tokens = TokenKind::kChar, .normalize = Normalization::kNfkc}),
            "é| |<eos>|");
}

TEST_F(Scan, TurkishCapitalsBecomeTheLettersThatPeopleType) {
  const char* text = "İSTANBUL I\u0307zmir IŞIK";
  EXPECT_EQ(tokens(text, {.lowercase = true, .normalize = Normalization::kNfc}),
            "istanbul|izmir|işik|<eos>|");
  EXPECT_EQ(tokens(text, {.lowercase = true, .normalize = Normalization::kNfc, .turkish = true}),
            "istanbul|izmir|ışık|<eos>|");
  // As models have it that were trained without normalization.
  EXPECT_EQ(tokens("İz", {.lowercase = true}), "i\u0307z|<eos>|");
}

TEST_F(Scan, JsonLinesAndNamedColumnsHoldATextInEachRow) {
  const std::string plain = tokens("a b\nc\nd\n");
  corpus = scan_text({.data = {.train = {sandbox.write(
                                   "t.jsonl", "{\"id\": 1, \"text\": \"a b\\nc\"}\n{\"text\": \"d\"}\n")}}},
                     sandbox.path());
  EXPECT_EQ(split(Split::kTrain), plain);
  EXPECT_EQ(tokens("id,story\n1,a b\n2,c\n3,d\n", {.columns = {{"text", {"story"}}}}), plain);
}

TEST_F(Scan, OtherEncodingsAreDecoded) {
  EXPECT_EQ(tokens("caf\xE9\n", {.encoding = "latin-1"}), "café|<eos>|");
  EXPECT_EQ(tokens("\xFF\xFE\xE9\0\r\0\n\0z\0"s, {.encoding = "utf-16"}), "é|<eos>|z|<eos>|");
}

TEST_F(Scan, NothingBreaksAtTheEdgeOfAChunk) {
  // Seven bytes a line put every one of them at the end of some 64 KiB.
  std::string text;
  std::string words;
  std::string letters;
  for (int line = 0; line < 70'000; ++line) {
    text += "語é\r\n";
    words += "語é|<eos>|";
    letters += "語|é|<eos>|";
  }
  EXPECT_TRUE(tokens(text) == words);
  EXPECT_TRUE(tokens(text, {.tokens = TokenKind::kChar}) == letters);
}

TEST_F(Scan, VocabularyIsByFallingCountThenBytes) {
  tokens("z é b b <unk> a z <eos> b\n");
  EXPECT_EQ(corpus.lexicon.to_json(),
            "{\"tokens\": [\n\"<unk>\",\n\"<eos>\",\n\"b\",\n\"z\",\n\"a\",\n\"é\"\n]}\n");
  EXPECT_EQ(corpus.counts, (std::vector<Index>{1, 2, 3, 2, 1, 1}));
  EXPECT_EQ(Lexicon::load_vocabularies(sandbox.write("vocab.json", corpus.lexicon.to_json()), DataForm{})
                .inputs.find("é"),
            5);
}

TEST_F(Scan, RareTokensBecomeUnknown) {
  EXPECT_EQ(tokens("a a a b b c", {.min_count = 2}), "a|a|a|b|b|<unk>|<eos>|");
  EXPECT_EQ(tokens("a a a b b c", {.max_vocabulary = 3}), "a|a|a|<unk>|<unk>|<unk>|<eos>|");
  EXPECT_EQ(corpus.counts[kUnknown], 3);
}

TEST_F(Scan, HoldoutTakesWholeLinesBeforeTheVocabularyIsBuilt) {
  EXPECT_EQ(tokens("a\nb\n\nc\na <eos> new\n", {.holdout = 0.3}), "a|<eos>|b|<eos>|c|<eos>|");
  EXPECT_EQ(split(Split::kValid), "a|<eos>|<unk>|<eos>|");
  EXPECT_TRUE(mentions(refusal("a\nb\n", {.holdout = 0.1}), {"text", "less than one line"}));
}

TEST_F(Scan, WhatIsNotTextIsRefusedWithItsLine) {
  EXPECT_TRUE(mentions(refusal(""), {"text is empty"}));
  EXPECT_TRUE(mentions(refusal(" \n\r\n", {.tokens = TokenKind::kChar}), {"text is empty"}));
  EXPECT_TRUE(mentions(refusal("a\r\nb\ncaf\xE9 d\n"), {"text:3:", "0xE9", "data.encoding"}));
  EXPECT_TRUE(mentions(refusal(std::string(100'000, '\n') + "\xE8\xAA"), {"text:100001:", "0xE8"}));
  EXPECT_TRUE(mentions(refusal("a\nb\0c"s), {"text:2:", "binary"}));
  EXPECT_TRUE(mentions(refusal("\xFF\xFEz\0"s), {"text:1:", "utf-16"}));
  EXPECT_TRUE(mentions(refusal("a\n" + std::string(200'000, 'x')), {"text:2:", "data.tokens"}));
  EXPECT_TRUE(mentions(refusal(gzipped(sample_text(500)).substr(0, 200)), {"text", "gzip"}));
}

}  // namespace
}  // namespace congru::test
