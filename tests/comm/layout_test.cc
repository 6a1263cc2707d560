#include "job/layout.h"

#include <gtest/gtest.h>

namespace congru {
namespace {

TEST(Layout, PiecesCoverEveryElementOnce) {
  const ModelInfo model_info{
      {{"dense", {700, 401}}, {"table", {103, 7}, Storage::kRows}, {"few", {2}, Storage::kRows}}};
  const Layout layout(model_info);
  for (ParameterId id = 0; id < layout.parameter_count(); ++id) {
    std::vector<int> covered(layout.parameter(id).size());
    for (PieceId number = layout.pieces_of(id).first; number < layout.pieces_of(id).end(); ++number) {
      const Piece& piece = layout.piece(number);
      for (Index at = 0; at < piece.size(); ++at) {
        ++covered.at(layout.first_element(piece, at / piece.cols) + at % piece.cols);
      }
    }
    EXPECT_EQ(covered, std::vector<int>(covered.size(), 1)) << id;
  }
}

TEST(Divisor, AgreesWithDivisionOverAll64Bits) {
  for (const std::uint64_t by : {1, 2, 3, 7, 12, 60, 959, 960}) {
    for (Index at = -2000; at < 2000; ++at) {
      for (const std::uint64_t number : {static_cast<std::uint64_t>(at), hash_of_id(at)}) {
        const auto [quotient, remainder] = Divisor(by).divide(number);
        ASSERT_EQ(std::pair(quotient, remainder), std::pair(number / by, number % by)) << number << " " << by;
      }
    }
  }
}

// Checkpoints are stored by piece, so these numbers may never change.
TEST(Layout, TheCutIsPartOfTheCheckpointFormat) {
  const ModelInfo model_info{{{"dense", {10000, 200}},
                              {"small", {10000, 200}, Storage::kRows},
                              {"large", {1'000'002, 128}, Storage::kRows},
                              {"huge", {Index{1} << 33, 64}, Storage::kRows},
                              {"state", {7, 400}, Storage::kCarried}}};
  const Layout layout(model_info);
  std::vector<Index> counts;
  for (ParameterId id = 0; id < layout.parameter_count(); ++id) counts.push_back(layout.pieces_of(id).count);
  EXPECT_EQ(counts, (std::vector<Index>{16, 12, 132, 960, 7}));
  EXPECT_EQ(layout.piece_of_row(1, 25), 16 + 1);
  EXPECT_EQ(layout.place_in_piece(1, 25), 2);
}

}  // namespace
}  // namespace congru
