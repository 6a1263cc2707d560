#include "server/id_map.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "job/layout.h"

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

}  // namespace
}  // namespace congru::test
