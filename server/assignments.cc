#include "server/assignments.h"

#include <algorithm>

#include "base/error.h"

namespace congru {
namespace {

Edit edit_of(const Assign& assign) { return assign.edit.value_or(Edit{}); }

}  // namespace

bool Assignments::is_by_ids(const Assign& assign) const {
  return shard_.layout().parameter(shard_.layout().piece(assign.piece)).by_rows();
}

void Assignments::check(TaskId from, const Assign& assign) const {
  const auto require = [&](bool fits) {
    if (!fits) throw Error("{} sent weights or rows that do not fit this shard", from.name());
  };
  require(shard_.holds(assign.piece) && (assign.edit || assign.slot == kWeightSlot));
  const Piece& piece = shard_.layout().piece(assign.piece);
  if (is_by_ids(assign))
    return require(assign.values.holds(std::ssize(assign.ids) * piece.cols) &&
                   shard_.may_hold(piece.parameter, assign.ids));
  require(assign.values.holds(piece.size()) && assign.slot < shard_.slots(piece.parameter));
}

void Assignments::receive(TaskId from, Assign assign) {
  check(from, assign);
  assign.edit ? edits_.push_back(std::move(assign)) : carry_out(assign);
}

bool Assignments::has_edits_of_tables() const {
  return std::ranges::any_of(edits_, [&](const Assign& assign) { return is_by_ids(assign); });
}

// The lowest slice comes last, and so wins.
template <class Predicate>
void Assignments::carry_out_edits(const Predicate& is_due) {
  if (std::ranges::none_of(edits_, is_due, edit_of)) return;
  shard_.prepare_for_dense_edits();
  std::ranges::stable_sort(edits_, {}, [](const Assign& assign) {
    return std::pair(edit_of(assign).step, -edit_of(assign).slice);
  });
  for (const Assign& assign : edits_) {
    if (is_due(edit_of(assign))) carry_out(assign);
  }
  std::erase_if(edits_, [&](const Assign& assign) { return is_due(edit_of(assign)); });
}

void Assignments::before_update(Index step) {
  // Those came from a rank that the others had overtaken.
  std::erase_if(edits_,
                [&](const Assign& assign) { return edit_of(assign).attempt && edit_of(assign).step < step; });
  carry_out_edits([&](const Edit& edit) { return edit.step <= step; });
}

void Assignments::carry_out_lasting_edits() {
  carry_out_edits([](const Edit& edit) { return !edit.attempt; });
}

void Assignments::carry_out(const Assign& assign) {
  if (!is_by_ids(assign))
    return shard_.device().upload(assign.values.bytes, shard_.dense().values(assign.piece, assign.slot).data);
  const Piece& piece = shard_.layout().piece(assign.piece);
  Dense rows(shard_.device(), std::ssize(assign.ids), piece.cols);
  shard_.device().upload(assign.values.bytes, rows.data());
  if (assign.edit) return shard_.scatter(piece.parameter, assign.ids, rows.view(), assign.slot);
  shard_.rows(piece.parameter)
      .replace(assign.ids, rows.view(), shard_.steps_of(piece.parameter), assign.last);
}

}  // namespace congru
