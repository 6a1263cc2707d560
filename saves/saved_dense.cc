#include <algorithm>
#include <numeric>

#include "saves/saved_values.h"

namespace congru {
namespace {

class SavedDense final : public SavedValues {
 public:
  SavedDense(const std::string& name, const SavedParameter& parameter, const MappedChains& chains)
      : rows_(parameter.rows), cols_(parameter.columns) {
    for (Index first = 0; first < rows_ * cols_; first += std::ssize(pieces_.back().values)) {
      const Index part = std::ssize(pieces_);
      const auto holder = std::ranges::find_if(
          chains, [&](const auto& chain) { return chain.back()->weights(name, part).rows > 0; });
      if (holder == chains.end()) throw DamagedSave("it lacks values of {}", name);
      const MappedRows values = holder->back()->weights(name, part);
      if (values.cols == 0) throw DamagedSave("it lacks values of {}", name);
      pieces_.push_back({first,
                         std::span(reinterpret_cast<const float*>(values.bytes), values.rows * values.cols),
                         holder->back()});
    }
  }

  void gather(Ids ids, Matrix out) const override {
    for (Index at = 0; at < out.rows; ++at) read(ids[at] * cols_, std::span(out.row(at), cols_));
  }
  void each_id(Index each, const std::function<void(Ids)>& visit) const override {
    each_row_number(rows_, each, visit);
  }
  Digest digest_in(const MappedShard& file, const OnRead& on_read) const override {
    Digest digest;
    for (const Piece& piece : pieces_) {
      if (piece.file != &file) continue;
      digest.add_elements(piece.first, piece.values);
      on_read(std::ssize(std::as_bytes(piece.values)));
    }
    return digest;
  }

  std::vector<Block> blocks(Index most_rows) const override {
    std::vector<Block> found;
    for (Index first = 0; first < rows_; first += most_rows)
      found.push_back({chunk(rows_, first, most_rows)});
    return found;
  }
  ConstMatrix values_of(const Block& block, std::vector<float>& room) const override {
    room.resize(block.rows.count * cols_);
    read(block.rows.first * cols_, room);
    return {room.data(), block.rows.count, cols_};
  }
  std::optional<Index> id_in(const Block& block, Index row) const override { return block.rows.first + row; }

 private:
  struct Piece {
    Index first = 0;
    std::span<const float> values;
    const MappedShard* file = nullptr;
  };

  void read(Index first, std::span<float> out) const {
    for (auto piece = std::ranges::upper_bound(pieces_, first, {}, &Piece::first) - 1; !out.empty();
         ++piece) {
      const Range run = chunk(std::ssize(piece->values), first - piece->first, std::ssize(out));
      std::copy_n(&piece->values[run.first], run.count, out.begin());
      out = out.subspan(run.count);
      first += run.count;
    }
  }

  Index rows_;
  Index cols_;
  std::vector<Piece> pieces_;
};

}  // namespace

std::unique_ptr<SavedValues> saved_dense(const std::string& name, const SavedParameter& parameter,
                                         const MappedChains& chains) {
  return std::make_unique<SavedDense>(name, parameter, chains);
}

void each_row_number(Index rows, Index each, const std::function<void(Ids)>& visit) {
  std::vector<Index> ids;
  for (Index first = 0; first < rows; first += each) {
    ids.resize(chunk(rows, first, each).count);
    std::iota(ids.begin(), ids.end(), first);
    visit(ids);
  }
}

}  // namespace congru
