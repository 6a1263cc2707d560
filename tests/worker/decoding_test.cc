#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <deque>
#include <map>

#include "ops/top_formulas.h"
#include "worker/models/beams.h"
#include "worker/models/bleu.h"

namespace congru::test {
namespace {

using Text = std::vector<TokenId>;

Text letters(std::string_view text) { return {text.begin(), text.end()}; }

double bleu(const std::vector<std::pair<std::string, std::string>>& pairs) {
  Score total;
  for (const auto& [translation, reference] : pairs) {
    Score one;
    tally_bleu(letters(translation), letters(reference), letters(" "), one);
    total += one;
  }
  return bleu_of(total);
}

// From sacreBLEU 2.6, with tokenize="none" and a word for each letter.
TEST(Bleu, IsSacreBleus) {
  EXPECT_NEAR(bleu({{"abcdea", "abcdfag"}, {"bb b", "b c"}}), 44.179182, 1e-5);
  EXPECT_NEAR(bleu({{"abcd", "abxcdef"}}), 21.341568, 1e-5);
  EXPECT_EQ(bleu({{"abcd", "abcd"}}), 100);
  EXPECT_EQ(bleu({{"abc", "abc"}}), 0);
  EXPECT_EQ(bleu({{"", "abcd"}}), 0);
}

// For each last token, the chances of the next ones, the likeliest first.
using Chain = std::map<Index, std::vector<std::pair<Index, float>>>;

std::vector<Text> decode(const Chain& chain, const std::vector<Index>& lengths, Index width) {
  constexpr std::array<float, 3> kNormalized{0, 1, 0};
  Beams beams(lengths, width);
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
  std::vector<Text> texts(lengths.size());
  for (Index lane = 0; lane < std::ssize(lengths); ++lane) texts[lane] = beams.translation(lane);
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
  EXPECT_EQ(decode(chain, {3, 1}, 3), std::vector(2, Text{3, 4}));
}

TEST(Beams, ThatNeverEndStopByTheirOwnSourcesLength) {
  const Chain chain{{kEndOfLine, {{2, 0.6F}, {3, 0.4F}}}, {2, {{2, 0.9F}}}, {3, {{3, 0.8F}}}};
  EXPECT_EQ(decode(chain, {1, 4}, 2), (std::vector{Text(12, 2), Text(18, 2)}));
}

}  // namespace
}  // namespace congru::test
