#include "server/tables.h"

#include <algorithm>
#include <map>

#include "base/host_limits.h"
#include "base/wording.h"
#include "server/array_rows.h"
#include "server/hashed_rows.h"

namespace congru {
namespace {

Index fixed_bytes(const TableShare& share) {
  if (share.spec().any_id) return 0;
  return share.layout.cut_of(share.table).rows_in(0) * std::ssize(share.parts) * share.form().all_words() *
         kFloatBytes;
}

Index most_rows(const TableShare& share) {
  const std::optional<AnyId>& limits = share.spec().any_id;
  if (!limits || share.spec().frozen) return 0;
  if (limits->max_rows == 0) return AnyId::kHighestCap;
  return divide_up(limits->max_rows, share.layout.cut_of(share.table).pieces()) * std::ssize(share.parts);
}

double ratio(Index part, Index whole) {
  return static_cast<double>(part) / static_cast<double>(std::max<Index>(1, whole));
}

}  // namespace

// Unless all fit, only small tables stay whole in memory.
Tables::Tables(std::vector<TableShare> shares, TableLimits limits) : limits_(std::move(limits)) {
  std::multimap<Index, TableShare*> by_size;
  for (TableShare& share : shares) by_size.emplace(fixed_bytes(share), &share);
  Index all = 0;
  for (const TableShare& share : shares)
    all += share.spec().any_id ? limits_.memory.value_or(0) + 1 : fixed_bytes(share);
  const bool spills = !limits_.spill_folder.empty() && all > limits_.memory.value_or(all);
  Index kept = 0;
  for (const auto& [size, next] : by_size) {
    TableShare& share = *next;
    const ParameterSpec& spec = share.spec();
    kept += size;
    if (spills && (spec.any_id || kept > limits_.memory.value_or(0) / 8))
      share.cache =
          &caches_.emplace_back(limits_.spill_folder, share.form().all_words(), [this] { share_memory(); });
    auto table = std::make_unique<Table>(
        Table{nullptr, RowSparse(share.device, spec.rows(), spec.cols()), share.cache, most_rows(share)});
    if (spec.any_id) {
      table->rows = std::make_unique<HashedRows>(share);
    } else {
      table->rows = std::make_unique<ArrayRows>(share);
    }
    tables_.resize(share.layout.parameter_count());
    tables_[ids_.emplace_back(share.table)] = std::move(table);
  }
  std::ranges::sort(ids_);
  share_memory();
}

Index Tables::bytes() const {
  Index all = 0;
  for (const ParameterId id : ids_) all += rows(id).bytes_with(tables_[id]->more_ids);
  return all;
}

// In proportion to their sizes.
void Tables::share_memory() {
  if (caches_.empty()) return;
  bytes_when_shared_ = bytes();
  const Index limit = limits_.memory.value_or(0);
  const auto left = static_cast<double>(limit - std::min(bytes_when_shared_, limits_.memory_for_indexes()));
  Index on_disk = 0;
  for (const RowCache& cache : caches_) on_disk += cache.disk_bytes();
  for (RowCache& cache : caches_)
    cache.set_memory(static_cast<Index>(left * ratio(cache.disk_bytes(), on_disk)));
  disk_share_ = ratio(on_disk, on_disk + free_bytes_in(limits_.spill_folder));
}

bool Tables::reserve_disk() {
  return std::ranges::all_of(ids_, [&](ParameterId id) {
    const Table& table = *tables_[id];
    return table.cache == nullptr || table.cache->reserve(table.rows->places_with(table.more_ids));
  });
}

// Ranks and other programs take what no plan knows of, so it looks at the host as the tables grow. An eighth
// is left for saving, and for the moment in which a map grows.
Index Tables::memory_limit(Index bytes) {
  if (!caches_.empty()) return limits_.memory_for_indexes();
  if (limits_.memory) return *limits_.memory;
  if (bytes >= bytes_at_next_look_) {
    Index now = 0;
    for (const ParameterId id : ids_) now += rows(id).bytes_with(0);
    hosts_limit_ = std::max(now, now + available_memory("/") - now / 8);
    bytes_at_next_look_ = std::min(hosts_limit_ + 1, bytes + std::max<Index>(1 << 20, bytes / 64));
  }
  return hosts_limit_;
}

Fullness Tables::make_room(Index updates) {
  if (ids_.empty()) return {};
  Fullness fullness;
  // Counting the ids that are really new takes time, so that is left until all of them would be too many.
  for (const bool is_exact : {false, true}) {
    for (const ParameterId id : ids_) {
      Table& table = *tables_[id];
      if (table.most_rows == 0) continue;
      const Index each = is_exact ? table.rows->count_new(table.sum.ids()) : std::ssize(table.sum.ids());
      table.more_ids =
          each + std::clamp<Index>(table.most_rows - table.rows->size(), 0, (updates - 1) * each);
    }
    const Index needed = bytes();
    const Index limit = memory_limit(needed);
    fullness = {ratio(needed, limit)};
    if (needed > limit) {
      fullness.problem =
          !caches_.empty() ? fmt::format(
                                 "needs {} just to find its rows, which leaves too little of "
                                 "cluster.table_memory; raise that, or add servers",
                                 in_units(needed))
          : limits_.memory
              ? fmt::format(
                    "would pass cluster.table_memory, which is {}; raise that, set cluster.spill_folder, or "
                    "add servers",
                    in_units(limit))
              : fmt::format(
                    "has {} of tables, and its host has no memory for more; set cluster.table_memory and "
                    "cluster.spill_folder, or add servers on other hosts",
                    in_units(limit));
    } else if (!reserve_disk()) {
      fullness.problem = fmt::format(
          "has filled the disk of {}; free some of that, set another cluster.spill_folder, or add servers on "
          "other hosts",
          limits_.spill_folder);
    } else {
      if (std::abs(needed - bytes_when_shared_) > limit / 32) share_memory();
      break;
    }
  }
  fullness.share = std::max(fullness.share, disk_share_);
  return fullness;
}

Index Tables::read_ahead(std::span<const RowIds> wanted) {
  std::vector<ReadAhead::Pages> pages;
  for (const RowIds& some : caches_.empty() ? std::span<const RowIds>() : wanted) {
    if (some.ids.empty() || tables_[some.table]->cache == nullptr) continue;
    if (std::vector<Index> places = rows(some.table).pages_needed(some.ids); !places.empty())
      pages.push_back({&tables_[some.table]->cache->file(), std::move(places)});
  }
  return pages.empty() ? 0 : reading_.add(std::move(pages));
}

}  // namespace congru
