#include "server/local_parameters.h"

#include "base/error.h"
#include "comm/wire.h"

namespace congru {

LocalParameters::LocalParameters(Shard& shard, const Job& job, SliceAdded slice_added)
    : shard_(shard),
      wire_(job.cluster.wire),
      stale_(job.train.staleness > 0),
      slice_added_(std::move(slice_added)),
      later_slice_(shard.device()) {
  expect(std::ssize(shard.pieces()) == shard.layout().piece_count(), "a local shard with every piece");
}

void LocalParameters::pull(const Slice& slice, std::span<const Lookup> lookups) {
  slice_ = slice;
  pushed_ = 0;
  if (shard_.device().on_host() || slice.split != Split::kTrain) return;
  for (const Lookup& lookup : lookups) {
    for (const Ids ids : {lookup.index->ids(), lookup.index->distinct()})
      shard_.upload_rows_ahead(lookup.table, ids);
  }
}

ConstMatrix LocalParameters::dense(ParameterId parameter) {
  const ParameterSpec& spec = shard_.layout().parameter(parameter);
  return {shard_.values(shard_.layout().pieces_of(parameter).first, kWeightSlot).data, spec.rows(),
          spec.cols()};
}

void LocalParameters::gather(const Lookup& lookup, Matrix out) {
  shard_.gather(lookup.table, lookup.index->ids(), out);
}

Range LocalParameters::blocks(ParameterId parameter) const {
  const Range pieces = shard_.layout().pieces_of(parameter);
  const Index first = shard_.blocks(pieces.first).first;
  return {first, shard_.blocks(pieces.end() - 1).end() - first};
}

Matrix LocalParameters::gradient(ParameterId parameter) {
  const ParameterSpec& spec = shard_.layout().parameter(parameter);
  if (spec.frozen)
    return unused_gradients_.try_emplace(parameter, shard_.device(), spec.rows(), spec.cols())
        .first->second.view();
  const Matrix sum = shard_.dense_sum();
  const Matrix all = opens_sum() ? sum : later_slice_.resize(sum.rows, sum.cols);
  return {all.row(blocks(parameter).first), spec.rows(), spec.cols()};
}

void LocalParameters::push(ParameterId parameter) {
  if (shard_.layout().parameter(parameter).frozen) return count_push();
  round_for(wire_, shard_.device(), gradient(parameter));
  if (!opens_sum()) {
    const Range own = blocks(parameter);
    shard_.device().copy(later_slice_.view().row_range(own), shard_.dense_sum().row_range(own), Write::kAdd);
  }
  count_push();
}

void LocalParameters::push(ParameterId table, const RowSparse& rows) {
  if (shard_.layout().parameter(table).frozen) return count_push();
  const Matrix added = shard_.row_sum(table).append(rows.ids());
  shard_.device().copy(rows.values(), added, Write::kAssign);
  round_for(wire_of(shard_.layout().parameter(table), wire_), shard_.device(), added);
  count_push();
}

void LocalParameters::count_push() {
  if (++pushed_ == shard_.layout().parameter_count()) slice_added_(slice_, tokens_);
}

}  // namespace congru
