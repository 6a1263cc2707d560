#include "comm/client/dense_copies.h"

#include <algorithm>

namespace congru {

DenseCopies::DenseCopies(Device& device, const Layout& layout, const Job& job, bool defers)
    : device_(device), layout_(layout), defers_(defers) {
  for (const ParameterSpec& spec : layout.model_info().parameters)
    copies_.push_back(
        {Dense(device, spec.by_rows() ? 0 : spec.rows(), spec.cols()), weights_wire(spec, job)});
}

void DenseCopies::begin() {
  drop();
  for (ParameterId id = 0; id < layout_.parameter_count(); ++id)
    copies_[id].pieces_awaited = layout_.parameter(id).by_rows() ? 0 : layout_.pieces_of(id).count;
}

bool DenseCopies::store(const PieceValues& piece) {
  if (piece.piece < 0 || piece.piece >= layout_.piece_count()) return false;
  const Piece& cut = layout_.piece(piece.piece);
  Copy& copy = copies_[cut.parameter];
  if (copy.pieces_awaited == 0 || !holds(piece.values, copy.wire, 1, cut.cols)) return false;
  --copy.pieces_awaited;
  copy.deferred.push_back(piece);
  if (!defers_) values(cut.parameter);
  return true;
}

bool DenseCopies::arrived_before(ParameterId parameter) const {
  return std::ranges::count(std::span(copies_).first(parameter), 0, &Copy::pieces_awaited) == parameter;
}

void DenseCopies::unpack_deferred(const Copy& copy, float* out) const {
  for (const PieceValues& piece : copy.deferred) {
    const Piece& cut = layout_.piece(piece.piece);
    unpack(copy.wire, piece.values, device_, {out + cut.first, 1, cut.cols});
  }
}

ConstMatrix DenseCopies::values(ParameterId parameter) {
  Copy& copy = copies_[parameter];
  unpack_deferred(copy, copy.values.data());
  copy.deferred.clear();
  return copy.values.view();
}

void DenseCopies::read(ParameterId parameter, float* out) {
  const Copy& copy = copies_[parameter];
  if (std::ssize(copy.deferred) == layout_.pieces_of(parameter).count) return unpack_deferred(copy, out);
  const ConstMatrix own = values(parameter);
  device_.copy(own, {out, own.rows, own.cols}, Write::kAssign);
}

void DenseCopies::copy_out_of_messages() {
  for (ParameterId id = 0; id < layout_.parameter_count(); ++id) values(id);
}

void DenseCopies::drop() {
  for (Copy& copy : copies_) copy.deferred.clear();
}

}  // namespace congru
