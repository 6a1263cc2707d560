#include "ops/row_index.h"

#include <gtest/gtest.h>

#include <numeric>

#include "job/layout.h"

namespace congru::test {
namespace {

TEST(RowIndex, GroupsIdsAsByAStableSortHoweverTheyAreSpread) {
  // Ids that differ only in their lowest bits are ties for the radix sort.
  for (const std::uint64_t mask : {0xFFFULL, ~0ULL, 0xF000'0000'0000'000FULL, 0x0000'0100'0000'0FFFULL}) {
    std::vector<Index> ids(3000);
    for (Index at = 0; at < std::ssize(ids); ++at) ids[at] = static_cast<Index>(hash_of_id(at % 1700) & mask);
    std::vector<Index> expected(ids.size());
    std::iota(expected.begin(), expected.end(), 0);
    std::ranges::stable_sort(expected, {}, [&](Index entry) { return ids[entry]; });
    RowIndex index;
    index.build(ids);
    EXPECT_TRUE(std::ranges::equal(index.order(), expected)) << mask;
  }
}

}  // namespace
}  // namespace congru::test
