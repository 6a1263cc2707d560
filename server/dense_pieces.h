#pragma once

#include <map>
#include <set>
#include <vector>

#include "base/exact_sum.h"
#include "comm/messages/payload.h"
#include "saves/saved_pieces.h"
#include "server/snapshot.h"

namespace congru {

// A shard's dense pieces: their weights, their optimizer state, and the sum of one step's gradients.
//
// They lie one after the other in whole blocks, padded with zeros that no optimizer moves. They form one
// matrix, so the norm and the update are one call each, however many pieces there are. Frozen pieces come
// last, and the sum and the optimizer state end before them.
class DensePieces {
 public:
  static constexpr Index kBlockFloats = Layout::kBlockFloats;

  // `pieces` ascends, and `slots` is by parameter. The weights get their memory from `for_messages`.
  DensePieces(Device& device, Allocator& for_messages, const Layout& layout, std::vector<PieceId> pieces,
              std::vector<int> slots);

  const std::vector<PieceId>& pieces() const { return pieces_; }
  // As one row.
  Matrix values(PieceId piece, int slot);
  // A piece's weights. While the payload lives, later updates leave its memory alone.
  Payload lend(PieceId piece) { return payload_in(slots_[kWeightSlot], values(piece, kWeightSlot)); }
  // The rows of the matrix that hold a piece.
  Range blocks(PieceId piece) const;
  // [blocks, kBlockFloats]. The first slice of a step overwrites it.
  Matrix sum() { return sum_.resize(trained_blocks_, kBlockFloats); }
  // A piece that nothing was pushed for counts neither in the norm nor in the update.
  void set_left_out(PieceId piece, bool left_out);
  // Of the squares of the sum's blocks.
  ExactSum total_of(std::span<const float> squares) const;

  void add_to(Snapshot& snapshot);
  // What the next call would copy for a snapshot.
  Index bytes_to_keep() const;
  // Lets a snapshot, whose lock is held, and the lent pieces keep the values that they need.
  void prepare_for_change();

  // The matrix is updated in parts, from its start. `rules` is by parameter, and must last until then.
  void begin_update(std::span<const UpdateRule> rules, const float* scale);
  void update_blocks(Index count);
  Index update_left() const { return unupdated_.count; }
  bool is_updated(PieceId piece) const {
    return update_left() == 0 || blocks(piece).end() <= unupdated_.first;
  }

 private:
  void update(Range part);

  Device& device_;
  const Layout& layout_;
  std::vector<PieceId> pieces_;
  std::vector<int> slots_of_parameter_;
  std::vector<Index> first_block_;  // By piece.
  // Each trained piece's parameter, by its last block plus one.
  std::map<Index, ParameterId> parameter_before_;
  Index trained_blocks_ = 0;
  std::vector<Dense> slots_;
  Dense sum_;
  std::set<PieceId> left_out_;
  std::vector<std::weak_ptr<FrozenRows>> frozen_;  // By slot.

  std::span<const UpdateRule> rules_;
  const float* scale_ = nullptr;  // See Update::scale.
  Range unupdated_;
};

}  // namespace congru
