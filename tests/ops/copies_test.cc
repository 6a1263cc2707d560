#include <numeric>

#include "ops/upload_ahead.h"
#include "tests/support/devices.h"
#include "tests/support/grid.h"

namespace congru::test {
namespace {

CONGRU_ON_EVERY_DEVICE(Copies);

std::vector<float> counting_from(Index first, Index count) {
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), static_cast<float>(first));
  return values;
}

// A GPU's staging memory of 32 MiB goes round several times, and then runs out.
TEST_P(Copies, ArriveWholeHoweverManyAreUnderWay) {
  constexpr Index kFloats = 700'001;
  for (const Index under_way : {2, 13}) {
    std::vector<Dense> matrices;
    std::vector<std::vector<float>> results(under_way);
    std::vector<Index> numbers(under_way);
    for (Index turn = 0; turn < 16 + under_way; ++turn) {
      const Index at = turn % under_way;
      if (turn < under_way) {
        matrices.emplace_back(device(), 1, kFloats);
      } else {
        device().finish_download(numbers[at]);
        ASSERT_TRUE(results[at] == counting_from(turn - under_way, kFloats)) << turn;
      }
      if (turn >= 16) continue;
      matrices[at].upload(counting_from(turn, kFloats));
      numbers[at] = matrices[at].begin_download(results[at]);
    }
  }
}

TEST_P(Copies, OfMoreThanIsStagedAtOnceArriveWhole) {
  const std::vector<float> values = counting_from(0, 9'000'001);
  Dense matrix(device(), 1, std::ssize(values));
  matrix.upload(values);
  EXPECT_TRUE(matrix.to_host() == values);
}

TEST_P(Copies, OfIdsThatWereNamedAheadAreUsedOnlyWhileTheyAreRight) {
  Dense table(device(), 10, 1);
  table.upload(counting_from(0, 10));
  const auto rows = [&](Ids ids) {
    Dense out(device(), std::ssize(ids), 1);
    device().gather_rows(table.view(), ids, out.view());
    return out.to_host();
  };
  std::vector<Index> ids{3, 1, 4, 1};
  upload_ahead(device(), std::vector<Index>{9});
  upload_ahead(device(), ids);
  EXPECT_EQ(rows(ids), (std::vector<float>{3, 1, 4, 1}));
  EXPECT_EQ(rows(Ids(ids).subspan(1, 2)), (std::vector<float>{1, 4}));
  ids[2] = 7;
  EXPECT_EQ(rows(ids), (std::vector<float>{3, 1, 7, 1}));
}

}  // namespace
}  // namespace congru::test
