#include "comm/messages/wire.h"

#include <cmath>

#include "comm/messages/tree_sum.h"
#include "tests/support/devices.h"
#include "tests/support/grid.h"

namespace congru::test {
namespace {

CONGRU_ON_EVERY_DEVICE(Wires);

Rounding rounding_for(Wire wire, const ModelInfo& model_info) {
  return {{.cluster = {.wire = wire}}, model_info, 0};
}

TEST_P(Wires, Int8IsUnbiasedAndErrsByLessThanAStep) {
  constexpr Index kRows = 3;
  constexpr Index kCols = 70;
  constexpr Index kTries = 400;
  const Rounding rounding = rounding_for(Wire::kInt8, {{{"table", {9, kCols}, Storage::kRows}}});
  // Below 127/128, so no step is above 1/128.
  const Grid exact = Random().grid(kRows, kCols, 0.99F);
  Grid mean(kRows, kCols);
  for (Index step = 1; step <= kTries; ++step) {
    Dense values = put(device(), exact);
    rounding.round_rows(device(), step, {0, 1}, std::vector<Index>{0, 4, 8}, values.view());
    const Grid rounded = get(values);
    ASSERT_TRUE(close(rounded, exact, 1.0 / 128));
    ASSERT_FALSE(close(rounded, exact, 0.5 / 128));
    for (std::size_t at = 0; at < mean.values.size(); ++at) mean.values[at] += rounded.values[at] / kTries;
  }
  EXPECT_TRUE(close(mean, exact, 0.1 / 128));
}

TEST_P(Wires, WhatWasRoundedTravelsAndRoundsAgainUnchanged) {
  constexpr Index kCols = 130;
  Grid given = Random().grid(6, kCols);
  for (Index col = 0; col < kCols; ++col) {
    given(1, col) *= 1e30;
    given(2, col) *= 1e-36;
    given(3, col) = 0;
  }
  given(4, 0) = 127.0 / 64;
  given(5, 0) = -127.5 / 64;
  for (const Wire wire : {Wire::kBf16, Wire::kInt8}) {
    const Rounding rounding = rounding_for(wire, {{{"table", {9, kCols}, Storage::kRows}}});
    Dense values = put(device(), given);
    rounding.round_rows(device(), 1, {0, 1}, {}, values.view());
    const std::vector<float> rounded = values.to_host();
    const auto packed = std::make_shared<std::vector<std::byte>>(wire_bytes(wire, given.rows, kCols));
    pack(wire, std::as_bytes(std::span(rounded)), kCols, *packed);
    Dense arrived = poisoned(device(), given.rows, kCols);
    unpack(wire, {packed, *packed}, device(), arrived.view());
    EXPECT_EQ(arrived.to_host(), rounded);
    if (wire == Wire::kInt8) rounding.round_rows(device(), 2, {0, 2}, {}, arrived.view());
    EXPECT_EQ(arrived.to_host(), rounded);
  }
}

TEST_P(Wires, Int8HidesNoInfinity) {
  Grid given(1, 65, 1);
  given(0, 3) = INFINITY;
  Dense values = put(device(), given);
  rounding_for(Wire::kInt8, {{{"dense", {65}}}}).round_dense(device(), 1, {0, 1}, 0, values.view());
  const auto packed = std::make_shared<std::vector<std::byte>>(wire_bytes(Wire::kInt8, 1, 65));
  const std::vector<float> rounded = values.to_host();
  pack(Wire::kInt8, std::as_bytes(std::span(rounded)), 65, *packed);
  unpack(Wire::kInt8, {packed, *packed}, device(), values.view());
  EXPECT_TRUE(std::isnan(values.to_host()[3]));
  EXPECT_EQ(values.to_host()[64], 1);
}

TEST_P(Wires, SlicesAreAddedInPairsAndCounted) {
  const ModelInfo model_info{
      {{.name = "table", .shape = {0, 1}, .storage = Storage::kRows, .any_id = AnyId{2}}}};
  const Rounding rounding = rounding_for(Wire::kFp32, model_info);
  RowSparse rows_result(device(), 0, 1);
  RowTreeSum rows(device(), rounding, model_info.parameters[0]);
  DenseTreeSum dense(device(), device(), rounding, {0, 1});
  rows.begin({1, {0, 5}}, &rows_result);
  dense.begin({1, {0, 5}});
  // One after the other, these would add up to 7.
  const std::vector<double> terms{1e8, 1, -1e8, 2, 5};
  for (Index slice = 0; slice < 5; ++slice) {
    const Dense term = put(device(), Grid(2, 1, terms[slice]));
    dense.add({slice, 1}, term.data());
    rows.add({slice, 1}, {std::vector<Index>{-1, 9 - slice % 2}, term.view()});
    EXPECT_EQ(dense.nodes().size(), slice == 2 ? 2 : 1);
  }
  EXPECT_EQ(dense.values(0).to_host(), std::vector<float>{5});
  EXPECT_TRUE(std::ranges::equal(rows_result.ids(), std::vector<Index>{-1, 8, 9}));
  EXPECT_EQ(get(device(), rows_result.values()).values, (std::vector<double>{5, 3, 5}));
  EXPECT_EQ(rows_result.counts(), (std::vector<Index>{5, 2, 3}));
}

}  // namespace
}  // namespace congru::test
