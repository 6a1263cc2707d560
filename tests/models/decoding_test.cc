#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <deque>
#include <map>

#include "models/decoding/beams.h"
#include "models/decoding/bleu.h"
#include "models/decoding/bleu_tokens.h"
#include "models/decoding/token_sampler.h"
#include "ops/top_formulas.h"

namespace congru::test {
namespace {

using Text = std::vector<TokenId>;

double bleu(const std::vector<std::pair<std::string, std::string>>& pairs,
            BleuTokens tokenizer = BleuTokens::kChar) {
  Score total;
  for (const auto& [translation, reference] : pairs) {
    Score one;
    tally_bleu(translation, reference, tokenizer, one);
    total += one;
  }
  return bleu_of(total);
}

// From sacreBLEU 2.6, with tokenize="char".
TEST(Bleu, IsSacreBleus) {
  EXPECT_NEAR(bleu({{"abcdea", "abcdfag"}, {"bb b", "b c"}}), 44.179182, 1e-5);
  EXPECT_NEAR(bleu({{"abcd", "abxcdef"}}), 21.341568, 1e-5);
  EXPECT_EQ(bleu({{"abcd", "abcd"}}), 100);
  EXPECT_EQ(bleu({{"abc", "abc"}}), 0);
  EXPECT_EQ(bleu({{"", "abcd"}}), 0);
}

// Likewise.
TEST(Bleu, OfPlainTextIsSacreBleusWithEachTokenizer) {
  const std::vector<std::pair<std::string, std::string>> pairs{
      {"He said: \"It costs $3,000.50 (or 5-6%), doesn't it?\"",
       "He said, \"It costs $3,000.50 (or 5-7%).\" Doesn't it...?"},
      {"R&amp;D at 10.a.m., e-mail me", "R&D at 10 a.m., e-mail me."},
      {"他说：“我有3.5个apple。”—好", "他说“我有3.5个 apple。”好吧."}};
  EXPECT_NEAR(bleu(pairs, BleuTokens::k13a), 51.920457, 1e-5);
  EXPECT_NEAR(bleu(pairs, BleuTokens::kZh), 53.519051, 1e-5);
  EXPECT_NEAR(bleu(pairs, BleuTokens::kChar), 73.805544, 1e-5);
  EXPECT_NEAR(bleu(pairs, BleuTokens::kNone), 20.338352, 1e-5);
}

TEST(Bleu, TakesTheTokenizerThatSuitsTheTargetsScript) {
  const auto chosen = [](const std::vector<std::string>& tokens, TokenKind kind = TokenKind::kSubword) {
    Vocabulary target;
    for (const std::string& token : tokens) target.find_or_add(token);
    return bleu_tokenizer({.tokens = kind}, target);
  };
  EXPECT_EQ(chosen({"chat", "noir", "猫"}), BleuTokens::k13a);
  EXPECT_EQ(chosen({"<0x41>", "黑猫", "是", "Tom"}), BleuTokens::kZh);
  EXPECT_EQ(chosen({"黒い", "猫", "です"}), BleuTokens::kChar);
  EXPECT_EQ(chosen({"แมว"}), BleuTokens::kChar);
  EXPECT_EQ(chosen({"黑猫"}, TokenKind::kWord), BleuTokens::kNone);
}

// For each last token, the chances of the next ones, the likeliest first.
using Chain = std::map<Index, std::vector<std::pair<Index, float>>>;

Beams search(const Chain& chain, const std::vector<Index>& limits, Index width) {
  constexpr std::array<float, 3> kNormalized{0, 1, 0};
  Beams beams(limits, width);
  while (!beams.done()) {
    std::deque<std::vector<float>> tops;
    for (const Index token : beams.tokens()) {
      std::vector<float>& top = tops.emplace_back(width * kTopColumns);
      clear_top(top.data(), width);
      for (const auto& [next, chance] : chain.at(token)) {
        if (std::log(chance) > lowest_in_top(top.data(), width))
          insert_in_top(top.data(), width, std::log(chance), next);
      }
    }
    beams.grow([&](Index hypothesis) { return TokenScore(kNormalized.data(), tops[hypothesis]); });
  }
  return beams;
}

std::vector<Text> decode(const Chain& chain, const std::vector<Index>& limits, Index width) {
  const Beams beams = search(chain, limits, width);
  std::vector<Text> texts(limits.size());
  for (Index lane = 0; lane < std::ssize(limits); ++lane) texts[lane] = beams.translation(lane).ids;
  return texts;
}

TEST(Beams, FindWhatTheGreedyChoiceMissesAndJudgeByTheToken) {
  // Ending at once has the highest total, and 2 is the likeliest start.
  const Chain chain{{kEndOfLine, {{2, 0.4F}, {kEndOfLine, 0.35F}, {3, 0.25F}}},
                    {2, {{kEndOfLine, 0.3F}}},
                    {3, {{4, 1}}},
                    {4, {{kEndOfLine, 1}}}};
  EXPECT_EQ(decode(chain, {3}, 1), std::vector(1, Text{2}));
  EXPECT_EQ(decode(chain, {3}, 2), std::vector(1, Text{}));
  EXPECT_EQ(decode(chain, {9, 2}, 3), std::vector(2, Text{3, 4}));
}

TEST(Beams, ThatNeverEndAreCutAtTheirOwnLimits) {
  const Chain chain{{kEndOfLine, {{2, 0.6F}, {3, 0.4F}}}, {2, {{2, 0.9F}}}, {3, {{3, 0.8F}}}};
  EXPECT_EQ(decode(chain, {12, 18}, 2), (std::vector{Text(12, 2), Text(18, 2)}));
  EXPECT_TRUE(search(chain, {12}, 2).translation(0).cut);
}

TEST(Beams, AtTheLimitAnUnlikelyEarlyEndLosesButALoopDoesNotWin) {
  const Chain chain{{kEndOfLine, {{2, 0.9F}, {3, 0.1F}}}, {2, {{2, 0.9F}}}, {3, {{kEndOfLine, 1}}}};
  EXPECT_EQ(decode(chain, {5, 50}, 2), (std::vector{Text(5, 2), Text{3}}));
  EXPECT_FALSE(search(chain, {50}, 2).translation(0).cut);
}

TEST(TokenSampler, DrawsByTheTemperedSoftmaxOfTheTop) {
  const std::vector<float> logits{-INFINITY, std::log(1.0F) + 50, std::log(4.0F) + 50, std::log(3.0F) + 50,
                                  -200};
  TokenSampler sampler;
  const auto counts = [&](const LineOptions& options, int draws) {
    std::vector<int> found(logits.size());
    for (int draw = 0; draw < draws; ++draw) {
      const auto [id, log_probability] = sampler.draw(logits, options, (draw + 0.5) / draws);
      EXPECT_NEAR(log_probability, logits[id] - 50 - std::log(8), 1e-5);
      ++found.at(id);
    }
    return found;
  };
  EXPECT_EQ(counts({}, 8), (std::vector{0, 1, 4, 3, 0}));
  EXPECT_EQ(counts({.temperature = 0.5}, 26), (std::vector{0, 1, 16, 9, 0}));
  EXPECT_EQ(counts({.temperature = 0.5, .top = 2}, 25), (std::vector{0, 0, 16, 9, 0}));
  EXPECT_EQ(counts({.temperature = 0}, 3), (std::vector{0, 0, 3, 0, 0}));
  EXPECT_EQ(counts({.temperature = 1e-300}, 3), (std::vector{0, 0, 3, 0, 0}));
  EXPECT_GT(counts({.temperature = 100}, 100).back(), 0);
  EXPECT_EQ(sampler.draw(logits, {}, 0).id, 1);
  EXPECT_LT(sampler.draw(logits, {}, std::nextafter(1.0, 0.0)).id, 4);
}

}  // namespace
}  // namespace congru::test
