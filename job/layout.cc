#include "job/layout.h"

#include <algorithm>
#include <numeric>

namespace congru {
namespace {

constexpr Index kTablePieceFloats = 1 << 20;
// Twelve pieces go evenly onto 2, 3, 4 or 6 servers.
constexpr Index kTablePieceUnit = 12;
constexpr Index kMostTablePieces = 960;

// Each piece drops its own oldest rows, so that no server needs to ask another. With this many rows in each,
// those are very nearly the oldest of the whole table, and a small table is one piece.
Index any_id_pieces(Index max_rows) {
  constexpr Index kMostPieces = 60;
  constexpr Index kFewestRowsEach = 1 << 16;
  const Index fitting =
      max_rows == 0 ? kMostPieces : std::clamp<Index>(max_rows / kFewestRowsEach, 1, kMostPieces);
  return fitting < kTablePieceUnit ? fitting : fitting - fitting % kTablePieceUnit;
}

// From another number of pieces, each shard must read the whole table. So that changes only where the shards
// would be uneven.
Index table_pieces(const ParameterSpec& table, Index shards) {
  constexpr Index kEnoughEach = 10;
  const auto even = [&](Index pieces) {
    return pieces >= kEnoughEach * shards ? pieces : round_up(pieces, shards);
  };
  if (table.any_id)
    return table.any_id->max_rows > 0 ? any_id_pieces(table.any_id->max_rows) : even(any_id_pieces(0));
  const Index fewest = divide_up(table.size(), kTablePieceFloats);
  const Index wanted = round_up(fewest, fewest > kTablePieceUnit ? 5 * kTablePieceUnit : kTablePieceUnit);
  return std::min(even(std::min(wanted, kMostTablePieces)), table.rows());
}

// All dense parameters, one after the other, are cut into equal stripes, which are dealt round to the shards.
// With several stripes each, every shard has a part of the first layers and of the last. So all links are
// busy while a pass goes through either.
class Stripes {
 public:
  Stripes(const ModelInfo& model_info, Index shards) : shards_(shards) {
    constexpr Index kShortestFloats = 1 << 15;
    constexpr Index kWantedEach = 4;
    for (const ParameterSpec& spec : model_info.parameters) total_ += spec.by_rows() ? 0 : spec.size();
    const Index share = total_ / shards;
    // A stripe's ends are rounded to blocks.
    const Index each = std::max(divide_up(share, Layout::kDensePieceFloats - 2 * Layout::kBlockFloats),
                                std::clamp<Index>(share / kShortestFloats, 1, kWantedEach));
    count_ = shards == 1 ? 1 : shards * each;
  }

  // For each dense parameter in turn.
  void cut(ParameterId id, Index size, std::vector<Piece>& pieces) {
    for (Index first = 0, part = 0; first < size;) {
      const Index end = end_within(size);
      if (end <= first) {
        ++stripe_;
        continue;
      }
      const Range elements = chunk(end, first, Layout::kDensePieceFloats);
      pieces.push_back({id, part++, first, 1, elements.count, stripe_ % shards_});
      first = elements.end();
    }
    before_ += size;
  }

 private:
  // Where the stripe ends in this parameter: at the nearest end of a block.
  Index end_within(Index size) const {
    const Index wanted =
        static_cast<Index>(static_cast<__int128_t>(total_) * (stripe_ + 1) / count_) - before_;
    const Index below = std::clamp<Index>(wanted, 0, size) / Layout::kBlockFloats * Layout::kBlockFloats;
    const Index above = std::min(size, below + Layout::kBlockFloats);
    return wanted - below < above - wanted ? below : above;
  }

  Index shards_;
  Index total_ = 0;
  Index count_;
  Index stripe_ = 0;
  Index before_ = 0;  // The floats of the earlier parameters.
};

}  // namespace

Layout::Layout(const ModelInfo& model_info, Index shards) : model_info_(&model_info), shards_(shards) {
  Stripes stripes(model_info, shards);
  Index dealt = 0;
  for (const ParameterSpec& spec : model_info.parameters) {
    const ParameterId id = parameter_count();
    const PieceId first = piece_count();
    if (!spec.by_rows()) stripes.cut(id, spec.size(), pieces_);
    for (Index part = 0, count = spec.by_rows() ? table_pieces(spec, shards) : 0; part < count; ++part) {
      const Index rows = spec.any_id ? 0 : divide_up(spec.rows() - part, count);
      pieces_.push_back({id, part, 0, rows, spec.cols(), dealt++ % shards});
    }
    ranges_.push_back({first, piece_count() - first});
    cuts_.emplace_back(spec.by_rows() ? spec.rows() : 0, std::max<Index>(1, ranges_.back().count));
  }
}

std::vector<PieceId> Layout::pieces_of_shard(Index shard) const {
  std::vector<PieceId> ids = every_piece();
  std::erase_if(ids, [&](PieceId id) { return pieces_[id].shard != shard; });
  return ids;
}

bool Layout::has_part_of(Index shard, ParameterId parameter) const {
  const auto own = std::span(pieces_).subspan(ranges_[parameter].first, ranges_[parameter].count);
  return std::ranges::find(own, shard, &Piece::shard) != own.end();
}

std::vector<PieceId> Layout::every_piece() const {
  std::vector<PieceId> ids(pieces_.size());
  std::iota(ids.begin(), ids.end(), 0);
  return ids;
}

}  // namespace congru
