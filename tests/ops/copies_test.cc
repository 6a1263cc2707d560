#include <numeric>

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

// A GPU stages 512 KiB of ids at first.
TEST_P(Copies, OfIdsAreTakenWhenTheCallIsMadeHoweverManyThereAre) {
  Dense table(device(), 10, 1);
  table.upload(counting_from(0, 10));
  for (const Index count : {4, 50'000, 300'000, 7}) {
    std::vector<Index> ids(count);
    std::vector<Dense> results;
    for (const Index id : {3, 1, 4}) {
      std::ranges::fill(ids, id);
      device().gather_rows(table.view(), ids, results.emplace_back(device(), count, 1).view());
    }
    EXPECT_TRUE(results[0].to_host() == std::vector<float>(count, 3)) << count;
    EXPECT_TRUE(results[2].to_host() == std::vector<float>(count, 4)) << count;
  }
}

// A GPU launches independent copies together, and moves four values at once where they are aligned.
TEST_P(Copies, BetweenAnyPartsOfOneMatrixTakeEffectInOrder) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    Random random(seed);
    Grid expected = random.grid(12, 1 + random.below(24));
    Dense matrix = put(device(), expected);
    for (int turn = 0; turn < 40; ++turn) {
      const Index rows = 1 + random.below(4);
      const Index cols = turn % 5 == 0 ? expected.cols : 1 + random.below(expected.cols);
      const auto any_part = [&] {
        return std::pair{Range{random.below(expected.rows - rows + 1), rows},
                         Range{random.below(expected.cols - cols + 1), cols}};
      };
      const auto [from_rows, from_cols] = any_part();
      const auto [to_rows, to_cols] = any_part();
      if (std::abs(from_rows.first - to_rows.first) < rows &&
          std::abs(from_cols.first - to_cols.first) < cols)
        continue;
      const auto write = static_cast<Write>(random.below(2));
      device().copy(matrix.view().row_range(from_rows).col_range(from_cols),
                    matrix.view().row_range(to_rows).col_range(to_cols), write);
      for (Index at = 0; at < rows * cols; ++at) {
        double& to = expected(to_rows.first + at / cols, to_cols.first + at % cols);
        to = (write == Write::kAdd ? to : 0) +
             expected(from_rows.first + at / cols, from_cols.first + at % cols);
      }
    }
    ASSERT_TRUE(close(get(matrix), expected)) << "seed " << seed;
  }
}

}  // namespace
}  // namespace congru::test
