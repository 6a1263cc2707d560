#include "job/layout.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

#include "base/exact_sum.h"

namespace congru {
namespace {

TEST(Layout, PiecesCoverEveryElementOnce) {
  const ModelInfo model_info{
      {{"dense", {700, 401}}, {"table", {103, 7}, Storage::kRows}, {"few", {2}, Storage::kRows}}};
  for (const Index shards : {1, 2, 7, 300}) {
    const Layout layout(model_info, shards);
    for (ParameterId id = 0; id < layout.parameter_count(); ++id) {
      std::vector<int> covered(layout.parameter(id).size());
      for (PieceId number = layout.pieces_of(id).first; number < layout.pieces_of(id).end(); ++number) {
        const Piece& piece = layout.piece(number);
        EXPECT_EQ(piece.first % Layout::kBlockFloats, 0);
        for (Index at = 0; at < piece.size(); ++at) {
          const bool by_rows = layout.parameter(id).by_rows();
          const Index row = by_rows ? layout.cut_of(id).id_at(piece.part, at / piece.cols) : 0;
          ++covered.at(piece.first + row * piece.cols + at % piece.cols);
          ASSERT_TRUE(!by_rows || layout.cut_of(id).part_of(row) == piece.part);
        }
      }
      EXPECT_TRUE(covered == std::vector<int>(covered.size(), 1)) << id << " on " << shards;
    }
  }
}

TEST(Layout, EveryShardHasAnEqualShareOfTheDenseWeightsAndOfTheCommonestRows) {
  const std::vector<std::vector<Index>> models{
      {700'001}, {9'000, 98'304, 196'608, 768, 768, 393'216}, std::vector<Index>(900, 300), {40'000'000, 3}};
  for (const std::vector<Index>& sizes : models) {
    ModelInfo model_info{{{"table", {100'000, 128}, Storage::kRows}}};
    for (const Index size : sizes) model_info.parameters.push_back({"dense", {size}});
    for (const Index shards : {2, 3, 5, 16, 32}) {
      const Layout layout(model_info, shards);
      std::vector<Index> floats(shards);
      for (PieceId id = layout.pieces_of(1).first; id < layout.piece_count(); ++id)
        floats[layout.piece(id).shard] += layout.piece(id).size();
      EXPECT_LT(100 * shards * std::ranges::max(floats), 105 * std::reduce(sizes.begin(), sizes.end()))
          << sizes[0] << " on " << shards;
      std::vector<Index> rows(shards);
      for (Index row = 0; row < 3 * layout.pieces_of(0).count; ++row) ++rows[layout.shard_of_row(0, row)];
      EXPECT_EQ(rows, std::vector<Index>(shards, rows[0]));
    }
  }
}

TEST(ExactSum, DoesNotDependOnTheOrderOrTheGrouping) {
  std::vector<float> terms(1 << 12, 1);
  terms.front() = 0x1p60F;
  ExactSum at_once;
  at_once.add(terms);
  ExactSum in_parts;
  ExactSum rest;
  in_parts.add(std::span(terms).last(5));
  rest.add(std::span(terms).first(terms.size() - 5));
  in_parts += rest;
  EXPECT_EQ(at_once.value(), 0x1p60 + 4096);
  EXPECT_EQ(in_parts.multiples, at_once.multiples);
  for (const float term : {std::numeric_limits<float>::denorm_min(), 0.3F, std::numeric_limits<float>::max(),
                           std::numeric_limits<float>::infinity()}) {
    ExactSum one;
    one.add({&term, 1});
    EXPECT_EQ(one.value(), term);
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

// Of a table that was saved in another number of pieces, each server reads all.
TEST(Layout, ATablesCutIsTheSameOnCommonClusters) {
  const ModelInfo model_info{{{"dense", {10000, 200}},
                              {"small", {10000, 200}, Storage::kRows},
                              {"large", {1'000'002, 128}, Storage::kRows},
                              {"huge", {Index{1} << 33, 64}, Storage::kRows},
                              {"state", {7, 400}, Storage::kCarried}}};
  const Layout layout(model_info);
  std::vector<Index> counts;
  for (ParameterId id = 0; id < layout.parameter_count(); ++id) counts.push_back(layout.pieces_of(id).count);
  EXPECT_EQ(counts, (std::vector<Index>{16, 12, 180, 960, 7}));
  for (const Index shards : {2, 3, 4, 6}) EXPECT_EQ(Layout(model_info, shards).pieces_of(1).count, 12);
  EXPECT_EQ(Layout(model_info, 64).pieces_of(3).count, 960);
}

// Saves depend on it.
TEST(Layout, ARowsPieceNeverChanges) {
  const TableCut cut(100, 12);
  std::vector<Index> parts;
  for (const Index id : {5, 12, 25, 47, 97}) parts.push_back(cut.part_of(id));
  EXPECT_EQ(parts, (std::vector<Index>{1, 11, 2, 0, 1}));
}

TEST(Layout, RowsAreSpreadEvenlyWhateverTheStepBetweenTheirIds) {
  const ModelInfo model_info{{{"table", {Index{1} << 32, 1}, Storage::kRows}}};
  const Layout layout(model_info, 4);
  for (const Index step : {1, 2, 4, 12, 60, 960, 1000, 1 << 16, 960 * 1597}) {
    std::vector<Index> rows(4);
    for (Index at = 0; at < 2000; ++at) ++rows[layout.shard_of_row(0, at * step)];
    EXPECT_LT(std::ranges::max(rows), 560) << step;
  }
}

}  // namespace
}  // namespace congru
