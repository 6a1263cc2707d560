#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <queue>
#include <utility>

#include "job/table_cut.h"
#include "ops/prefetch.h"
#include "saves/saved_values.h"

namespace congru {
namespace {

// So many ids are looked up together, so that their cache misses overlap.
constexpr Index kIdsTogether = 64;

// A binary search that can take turns with others.
struct Search {
  MappedIds ids;  // What is left of them.
  Index id = 0;
  Index place = 0;

  // It returns whether there is more to do.
  bool halve() {
    const Index half = ids.count / 2;
    place += ids[place + half] <= id ? half : 0;
    ids.count -= half;
    __builtin_prefetch(ids.address(place + ids.count / 2));
    return ids.count > 1;
  }
  bool has_found() const { return ids.count > 0 && ids[place] == id; }
};

bool contains(MappedIds ids, Index id) {
  Search search{ids, id};
  while (search.ids.count > 1) search.halve();
  return search.has_found();
}

// Which deltas may have an id: a Bloom filter for each, in one bit of every word.
class DeltaFilter {
 public:
  explicit DeltaFilter(Index ids = 0) : words_(ids + ids / 4) {}

  bool empty() const { return words_.empty(); }
  void add(MappedIds ids, Index link) {
    for (Index at = 0; at < ids.count; ++at) {
      for (const std::size_t place : places_of(ids[at])) words_[place] |= 1U << (link - 1);
    }
  }
  void prefetch(Index id) const {
    for (const std::size_t place : places_of(id)) __builtin_prefetch(&words_[place]);
  }
  // A bit for each link, of which the whole file's is the lowest, and always set.
  std::uint64_t links_of(Index id) const {
    if (empty()) return 1;
    const auto [one, other] = places_of(id);
    return std::uint64_t{words_[one] & words_[other]} << 1U | 1U;
  }

 private:
  // The cut has used the plain hash.
  std::array<std::size_t, 2> places_of(Index id) const {
    const std::uint64_t hash = hash_of_id(~id);
    const std::uint64_t words = std::min<std::uint64_t>(words_.size(), ~std::uint32_t{0});
    return {(hash >> 32U) * words >> 32U, (hash & ~std::uint32_t{0}) * words >> 32U};
  }

  std::vector<std::uint32_t> words_;
};

class SavedTable final : public SavedValues {
 public:
  SavedTable(const std::string& name, const SavedParameter& parameter, const MappedChains& chains)
      : rows_(parameter.rows),
        cols_(parameter.columns),
        is_bf16_(parameter.is_bf16),
        pieces_(pieces_of(name, chains)),
        cut_(rows_, std::ssize(pieces_)) {
    Index changes = 0;
    for (Index part = 0; part < cut_.pieces(); ++part) {
      for (const Link& link : pieces_[part]) {
        const bool is_array = !is_for_any_id() && &link == pieces_[part].data();
        if (link.values.rows != (is_array ? cut_.rows_in(part) : link.ids.count) ||
            (link.values.rows > 0 && link.values.cols != cols_))
          throw DamagedSave("it lacks rows of {}", name);
        if (&link != pieces_[part].data()) changes += link.ids.count + link.dropped.count;
      }
    }
    filter_ = DeltaFilter(changes);
    for (const Chain& chain : pieces_) {
      for (Index link = 1; link < std::ssize(chain); ++link) {
        filter_.add(chain[link].ids, link);
        filter_.add(chain[link].dropped, link);
      }
    }
  }

  void gather(Ids ids, Matrix out) const override {
    each_row(ids, kAllLinks, [&](Index at, const std::byte* row) { copy(row, out.row(at)); });
  }
  void each_id(Index each, const std::function<void(Ids)>& visit) const override;
  Digest digest_in(const MappedShard& file, const OnRead& on_read) const override;

  std::vector<Block> blocks(Index most_rows) const override {
    std::vector<Block> found;
    for (Index part = 0; part < cut_.pieces(); ++part) {
      for (Index link = 0; link < std::ssize(pieces_[part]); ++link) {
        const Index rows = pieces_[part][link].values.rows;
        for (Index first = 0; first < rows; first += most_rows)
          found.push_back({chunk(rows, first, most_rows), part, link});
      }
    }
    return found;
  }
  ConstMatrix values_of(const Block& block, std::vector<float>& room) const override {
    return pieces_[block.part][block.link].values.floats(block.rows, room);
  }
  std::optional<Index> id_in(const Block& block, Index row) const override {
    const Index id = id_at(block, row);
    const Chain& chain = pieces_[block.part];
    const std::uint64_t links = filter_.links_of(id);
    for (Index link = block.link + 1; link < std::ssize(chain); ++link) {
      if ((links >> link & 1U) != 0 && (contains(chain[link].ids, id) || contains(chain[link].dropped, id)))
        return std::nullopt;
    }
    return id;
  }

 private:
  static constexpr Index kAllLinks = 1 + kMostDeltas;

  // What one file has of a piece.
  struct Link {
    const MappedShard* file = nullptr;
    MappedIds ids;
    MappedIds dropped;
    MappedRows values;
  };
  using Chain = std::vector<Link>;

  bool is_for_any_id() const { return rows_ == 0; }
  std::vector<Chain> pieces_of(const std::string& name, const MappedChains& chains) const;
  Index id_at(const Block& block, Index row) const {
    const Index place = block.rows.first + row;
    return block.link == 0 && !is_for_any_id() ? cut_.id_at(block.part, place)
                                               : pieces_[block.part][block.link].ids[place];
  }
  void copy(const std::byte* row, float* out) const {
    if (row == nullptr) {
      std::fill_n(out, cols_, 0.0F);
    } else if (is_bf16_) {
      unpack_bfloat16(row, std::span(out, cols_));
    } else {
      std::memcpy(out, row, cols_ * kFloatBytes);
    }
  }
  // Each id's row, or null, as of the first `links` of the chains.
  void find_together(Ids ids, Index links, std::span<const std::byte*> rows) const;
  void each_row(Ids ids, Index links, const auto& visit) const {
    std::array<const std::byte*, kIdsTogether> rows{};
    for (Index first = 0; first < std::ssize(ids); first += kIdsTogether) {
      const Index count = chunk(std::ssize(ids), first, kIdsTogether).count;
      find_together(ids.subspan(first, count), links, rows);
      for (Index at = 0; at < count; ++at) visit(first + at, rows[at]);
    }
  }

  Index rows_;
  Index cols_;
  bool is_bf16_;
  std::vector<Chain> pieces_;
  TableCut cut_;
  DeltaFilter filter_;
};

std::vector<SavedTable::Chain> SavedTable::pieces_of(const std::string& name,
                                                     const MappedChains& chains) const {
  const std::string_view field = is_for_any_id() ? kRowFields.ids : kSlotFields[kWeightSlot];
  std::vector<Chain> pieces;
  for (Index part = 0;; ++part) {
    const auto holder = std::ranges::find_if(
        chains, [&](const auto& chain) { return chain.front()->has(name, field, part); });
    if (holder == chains.end()) break;
    Chain& chain = pieces.emplace_back();
    for (const MappedShard* file : *holder)
      chain.push_back({file, file->ids(name, kRowFields.ids, part), file->ids(name, kRowFields.dropped, part),
                       file->weights(name, part, is_bf16_)});
  }
  if (pieces.empty()) throw DamagedSave("it lacks the table {}", name);
  return pieces;
}

// In each round, every id that is still open is searched for in the newest link that may have it.
void SavedTable::find_together(Ids ids, Index links, std::span<const std::byte*> rows) const {
  struct Open {
    Index at;
    const Chain* chain;
    Index place;  // In a whole file of fixed rows.
    std::uint64_t links;
  };
  std::array<Open, kIdsTogether> open;  // NOLINT(cppcoreguidelines-pro-type-member-init): set as far as used.
  std::array<Search, kIdsTogether> searches;
  const auto found = [&](const Open& one, const std::byte* row) {
    prefetch_row(reinterpret_cast<const float*>(rows[one.at] = row), is_bf16_ ? divide_up(cols_, 2) : cols_);
  };
  for (const Index id : filter_.empty() ? Ids{} : ids) filter_.prefetch(id);
  Index count = 0;
  for (Index at = 0; at < std::ssize(ids); ++at) {
    const TableCut::Place place =
        is_for_any_id() ? TableCut::Place{cut_.part_of(ids[at])} : cut_.locate(ids[at]);
    const Chain& chain = pieces_[place.part];
    const std::uint64_t allowed = (std::uint64_t{1} << std::min(links, std::ssize(chain))) - 1;
    open[count++] = {at, &chain, place.place, filter_.links_of(ids[at]) & allowed};
    rows[at] = nullptr;
  }
  const auto newest_link = [](const Open& one) -> const Link& {
    return (*one.chain)[std::bit_width(one.links) - 1];
  };
  while (count > 0) {
    Index searching = 0;
    for (const Open& one : std::span(open).first(count)) {
      if (one.links == 1 && !is_for_any_id()) {
        found(one, one.chain->front().values.row(one.place));
      } else if (one.links != 0) {
        searches[searching] = {newest_link(one).ids, ids[one.at]};
        open[searching++] = one;
      }
    }
    for (bool has_more = true; std::exchange(has_more, false);) {
      for (Search& search : std::span(searches).first(searching))
        has_more |= search.ids.count > 1 && search.halve();
    }
    count = 0;
    for (Index at = 0; at < searching; ++at) {
      Open one = open[at];
      if (searches[at].has_found()) {
        found(one, newest_link(one).values.row(searches[at].place));
      } else if (!contains(newest_link(one).dropped, ids[one.at])) {
        one.links ^= std::bit_floor(one.links);
        open[count++] = one;
      }
    }
  }
}

// It merges all links of all pieces.
void SavedTable::each_id(Index each, const std::function<void(Ids)>& visit) const {
  if (!is_for_any_id()) return each_row_number(rows_, each, visit);
  std::vector<Block> rests = blocks(std::numeric_limits<Index>::max() / 2);
  using Head = std::pair<Index, Block*>;
  std::priority_queue<Head, std::vector<Head>, std::greater<>> heads;
  for (Block& rest : rests) heads.emplace(id_at(rest, 0), &rest);
  std::vector<Index> ids;
  while (!heads.empty()) {
    Block& rest = *heads.top().second;
    heads.pop();
    if (const std::optional<Index> id = id_in(rest, 0)) ids.push_back(*id);
    rest.rows = {rest.rows.first + 1, rest.rows.count - 1};
    if (rest.rows.count > 0) heads.emplace(id_at(rest, 0), &rest);
    if (std::ssize(ids) < each && !heads.empty()) continue;
    visit(ids);
    ids.clear();
  }
}

Digest SavedTable::digest_in(const MappedShard& file, const OnRead& on_read) const {
  constexpr Index kBytesAroundARow = 1 << 16;  // That the system maps with it.
  Digest digest;
  std::vector<Index> ids;
  std::vector<float> room;
  const auto remove_earlier = [&](Index link) {
    // Only a damaged file has others.
    if (!is_for_any_id()) std::erase_if(ids, [&](Index id) { return id < 0 || id >= rows_; });
    each_row(ids, link, [&](Index at, const std::byte* row) {
      if (row == nullptr) return;
      room.resize(cols_);
      copy(row, room.data());
      digest.remove_row(ids[at], room.data(), cols_);
    });
    on_read(std::min<Index>(std::ssize(ids), kIdsTogether) * kBytesAroundARow);
  };
  for (const Block& block : blocks(std::max<Index>(1, (1 << 18) / cols_))) {
    const Link& link = pieces_[block.part][block.link];
    if (link.file != &file) continue;
    ids.clear();
    for (Index row = 0; row < block.rows.count; ++row) ids.push_back(id_at(block, row));
    digest.add_rows(ids, link.values.floats(block.rows, room));
    on_read(block.rows.count * cols_ * kFloatBytes);
    if (block.link > 0) remove_earlier(block.link);
  }
  for (const Chain& chain : pieces_) {
    const auto link = std::ranges::find(chain, &file, &Link::file);
    if (link == chain.end() || link->dropped.count == 0) continue;
    ids.clear();
    for (Index at = 0; at < link->dropped.count; ++at) {
      if (!contains(link->ids, link->dropped[at])) ids.push_back(link->dropped[at]);
    }
    remove_earlier(link - chain.begin());
  }
  return digest;
}

}  // namespace

std::unique_ptr<SavedValues> saved_table(const std::string& name, const SavedParameter& parameter,
                                         const MappedChains& chains) {
  return std::make_unique<SavedTable>(name, parameter, chains);
}

}  // namespace congru
