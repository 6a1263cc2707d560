#include <algorithm>

#include <random>

#include "data/text/detokenizer.h"
#include "data/text/tokenizer.h"
#include "data/text/unicode.h"
#include "tests/support/sandbox.h"

namespace congru::test {
namespace {

std::shared_ptr<const Subwords> learnt_from(const std::string& text, Index pieces) {
  TokenCounter words;
  Tokenizer tokenizer({}, "text", words);
  tokenizer.feed(text);
  tokenizer.finish();
  return Subwords::learn(words.seen, words.counts, pieces);
}

std::vector<TokenId> ids_of(const std::string& text, const TextRules& rules, Vocabulary& vocabulary) {
  std::vector<TokenId> ids;
  Splitter(rules, "text").split(text, 1, [&](std::string_view token) {
    ids.push_back(vocabulary.find_or_add(token));
  });
  return ids;
}

TEST(Subwords, SpellAnyTextAndGiveItBack) {
  const TextRules rules{.tokens = TokenKind::kSubword,
                        .subwords = learnt_from(sample_text(200) + "我们是朋友。 <eos> <unk>", 400)};
  Vocabulary vocabulary = rules.subwords->vocabulary();
  const Index size = vocabulary.size();
  EXPECT_LE(size, 400);
  for (const std::string text : {"w1 w2, w39!", "我们不是朋友。Tom？", "Ünïcode 😀 <eos> <unk> <0x41> \\n"}) {
    const std::vector<TokenId> ids = ids_of(text, rules, vocabulary);
    EXPECT_EQ(vocabulary.size(), size);
    EXPECT_GT(std::ranges::min(ids), kEndOfLine);
    EXPECT_EQ(detokenize(ids, vocabulary, TokenKind::kSubword), text);
  }
}

TEST(Subwords, GiveBackEveryBlankAndTheirOwnMark) {
  const TextRules rules{.tokens = TokenKind::kSubword,
                        .subwords = learnt_from("a\u2581b\tc a b  c\u00A0!", 300),
                        .is_exact = true};
  Vocabulary vocabulary = rules.subwords->vocabulary();
  const Index size = vocabulary.size();
  std::mt19937 random(1);
  for (int round = 0; round < 500; ++round) {
    std::string text = "a";
    for (std::size_t parts = random() % 12; parts > 0; --parts)
      text += std::array{" ", " ", "\t", "\u00A0", "\u3000", "\u2581", "a", "b", "c!"}.at(random() % 9);
    text += "b";
    ASSERT_EQ(detokenize(ids_of(text, rules, vocabulary), vocabulary, TokenKind::kSubword), text);
  }
  EXPECT_EQ(vocabulary.size(), size);
}

TEST(Normalizing, GoesThroughALongTextInPartsThatChangeNothing) {
  std::string spelt;
  std::string composed;
  for (int letter = 0; letter < 5000; ++letter) {
    spelt += letter % 7 == 0 ? "x" : "e\u0323\u0302";
    composed += letter % 7 == 0 ? "x" : "\u1EC7";
  }
  EXPECT_TRUE(normalized(spelt, Normalization::kNfc) == composed);
}

TEST(Subwords, BytesThatMakeNoTextAreLeftOut) {
  const Vocabulary vocabulary = learnt_from("a", 300)->vocabulary();
  const std::vector<TokenId> ids{vocabulary.find("a"), vocabulary.find("<0xE4>"), vocabulary.find("<0x0A>"),
                                 vocabulary.find("a")};
  EXPECT_EQ(detokenize(ids, vocabulary, TokenKind::kSubword), "a a");
}

TEST(Subwords, DependOnTheWordsAndNotOnTheirOrder) {
  const std::string first = sample_text(300, 1, 500);
  const std::string second = sample_text(300, 2, 500);
  EXPECT_TRUE(learnt_from(first + second, 350)->model() == learnt_from(second + first, 350)->model());
  EXPECT_FALSE(learnt_from(first + second, 350)->model() == learnt_from(first, 350)->model());
}

TEST(Subwords, FitTheirLimitThoughTheScriptHasMoreCharacters) {
  const std::string text = "一二三四五六七八九十百千万";
  const TextRules rules{.tokens = TokenKind::kSubword, .subwords = learnt_from(text, kFewestSubwords)};
  Vocabulary vocabulary = rules.subwords->vocabulary();
  EXPECT_EQ(detokenize(ids_of(text, rules, vocabulary), vocabulary, TokenKind::kSubword), text);
  EXPECT_EQ(vocabulary.size(), kFewestSubwords);
}

TEST(Punctuation, IsJoinedAsPeopleWriteIt) {
  for (const std::string text :
       {"He said: \"Don't pay $3,000.50 (or 5%)!\" Well-known?", "¿Qué tal?", "你好，世界。"}) {
    Vocabulary vocabulary;
    const std::vector<TokenId> ids = ids_of(text, {.tokens = TokenKind::kPunctuation}, vocabulary);
    EXPECT_EQ(detokenize(ids, vocabulary, TokenKind::kPunctuation), text);
  }
}

}  // namespace
}  // namespace congru::test
