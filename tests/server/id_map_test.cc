#include "server/id_map.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "job/layout.h"
#include "ops/row_index.h"

namespace congru::test {
namespace {

// Among so many ids, some have the same 32 bits of their hash.
TEST(IdMap, FindsWhatAnOrderedMapDoesThroughGrowthAndRemovals) {
  constexpr Index kIds = 400'000;
  IdMap map(1, 1);
  std::map<Index, IdMap::Place> expected;
  std::vector<Index> ids(kIds);
  std::iota(ids.begin(), ids.end(), -kIds / 2);
  for (const Index id : ids) {
    expected[id] = map.add(id, 0, 0);
    *map.records().row(expected[id]) = static_cast<float>(id);
    if (map.size() < kIds / 2 || id % 3 == 0) continue;
    ASSERT_EQ(map.first_of(0), expected.begin()->second);
    map.remove(map.first_of(0), 0);
    expected.erase(expected.begin());
  }
  std::vector<IdMap::Place> places;
  map.find_all(ids, places);
  EXPECT_EQ(map.size(), std::ssize(expected));
  for (Index at = 0; at < kIds; ++at) {
    const bool kept = expected.contains(ids[at]);
    ASSERT_EQ(places[at], kept ? expected[ids[at]] : IdMap::kNowhere);
    ASSERT_TRUE(!kept || *map.records().row(places[at]) == static_cast<float>(ids[at]));
  }
}

TEST(AnyIds, AreGroupedAsByAStableSortHoweverTheyAreSpread) {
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
