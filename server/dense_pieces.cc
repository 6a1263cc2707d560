#include "server/dense_pieces.h"

#include <algorithm>
#include <numeric>

namespace congru {

static_assert(Layout::kDensePieceFloats % DensePieces::kBlockFloats == 0,
              "a parameter's pieces must leave no gaps");

DensePieces::DensePieces(Device& device, Allocator& for_messages, const Layout& layout,
                         std::vector<PieceId> pieces, std::vector<int> slots)
    : device_(device),
      layout_(layout),
      pieces_(std::move(pieces)),
      slots_of_parameter_(std::move(slots)),
      first_block_(layout.piece_count()),
      sum_(device) {
  Index used = 0;
  int most_slots = 1;
  for (const bool frozen : {false, true}) {
    trained_blocks_ = used;
    for (const PieceId id : pieces_) {
      const ParameterId parameter = layout.piece(id).parameter;
      if (layout.parameter(parameter).frozen != frozen) continue;
      first_block_[id] = used;
      used += blocks(id).count;
      if (!frozen) parameter_before_[used] = parameter;
      most_slots = std::max(most_slots, slots_of_parameter_[parameter]);
    }
  }
  slots_.emplace_back(device, for_messages).resize(used, kBlockFloats);
  while (std::ssize(slots_) < most_slots) slots_.emplace_back(device, trained_blocks_, kBlockFloats);
}

Matrix DensePieces::values(PieceId piece, int slot) {
  return {slots_[slot].view().row(first_block_[piece]), 1, layout_.piece(piece).cols};
}

Range DensePieces::blocks(PieceId piece) const {
  return {first_block_[piece], divide_up(layout_.piece(piece).size(), kBlockFloats)};
}

void DensePieces::set_left_out(PieceId piece, bool left_out) {
  if (left_out) {
    left_out_.insert(piece);
  } else {
    left_out_.erase(piece);
  }
}

ExactSum DensePieces::total_of(std::span<const float> squares) const {
  ExactSum total;
  for (const PieceId piece : pieces_) {
    const ParameterSpec& spec = layout_.parameter(layout_.piece(piece));
    if (!spec.frozen && !spec.is_plain_sum() && !left_out_.contains(piece))
      total.add(squares.subspan(blocks(piece).first, blocks(piece).count));
  }
  return total;
}

void DensePieces::add_to(Snapshot& snapshot) {
  frozen_.clear();
  for (const Dense& slot : slots_) {
    frozen_.push_back(snapshot.freeze({slot.rows(), slot.cols(), [&](Ids rows, Range cols, Matrix out) {
                                         peek_rows(device_, slot.view().col_range(cols), rows, out);
                                       }}));
  }
  for (const PieceId id : pieces_) {
    const Piece& piece = layout_.piece(id);
    const ParameterSpec& spec = layout_.parameter(piece);
    Digest& digest = snapshot.digest_of(spec) = {};
    for (int slot = 0; slot < slots_of_parameter_[piece.parameter]; ++slot) {
      snapshot.add_floats(
          {tensor_name(spec.name, kSlotFields[slot], piece.part), {1, piece.cols}}, &spec,
          [frozen = frozen_[slot].lock().get(), own = blocks(id), &piece, &digest, slot](Range /*rows*/,
                                                                                         float* out) {
            const Index size = piece.cols;
            std::vector<Index> rows(own.count);
            std::iota(rows.begin(), rows.end(), own.first);
            const Index whole = size / kBlockFloats;
            frozen->read(Ids(rows).first(whole), {0, kBlockFloats}, out);
            if (whole < own.count)
              frozen->read(Ids(rows).last(1), {0, size % kBlockFloats}, out + whole * kBlockFloats);
            frozen->release(rows);
            if (slot == kWeightSlot) digest.add_elements(piece.first, std::span(out, size));
          });
    }
  }
}

Index DensePieces::bytes_to_keep() const {
  Index bytes = 0;
  for (const auto& slot : frozen_) {
    if (const auto frozen = slot.lock()) bytes += frozen->bytes_to_keep(frozen->rows());
  }
  return bytes;
}

void DensePieces::prepare_for_change() {
  for (const auto& slot : frozen_) {
    if (const auto frozen = slot.lock()) frozen->keep_all();
  }
  slots_[kWeightSlot].unshare();
}

void DensePieces::begin_update(std::span<const UpdateRule> rules, const float* scale) {
  prepare_for_change();
  rules_ = rules;
  scale_ = scale;
  unupdated_ = {0, trained_blocks_};
}

// Neighbours that go by the same rule take one call.
void DensePieces::update(Range part) {
  for (auto piece = parameter_before_.upper_bound(part.first); part.count > 0;) {
    const UpdateRule& rule = rules_[piece->second];
    Index end = part.first;
    while (end < part.end() && rules_[piece->second] == rule) end = piece++->first;
    const Range run = chunk(part.end(), part.first, end - part.first);
    const auto slot = [&](std::size_t index) {
      return index < slots_.size() ? slots_[index].view().row_range(run) : Matrix{};
    };
    device_.update({rule, sum().row_range(run), {}, slot(0), slot(1), slot(2), scale_});
    part = {run.end(), part.end() - run.end()};
  }
}

void DensePieces::update_blocks(Index count) {
  Index next = unupdated_.first;
  const Index end = chunk(unupdated_.end(), next, count).end();
  const auto update_up_to = [&](Index block) { update({next, std::min(block, end) - next}); };
  for (auto piece = left_out_.begin(); piece != left_out_.end() && blocks(*piece).first < end;
       piece = left_out_.erase(piece)) {
    update_up_to(blocks(*piece).first);
    next = blocks(*piece).end();
  }
  update_up_to(end);
  next = std::max(next, end);
  unupdated_ = {next, unupdated_.end() - next};
}

}  // namespace congru
