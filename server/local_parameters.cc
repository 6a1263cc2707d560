#include "server/local_parameters.h"

#include "base/error.h"

namespace congru {

LocalParameters::LocalParameters(Shard& shard, const Job& job, SliceAdded slice_added)
    : shard_(shard),
      slices_(job.train.slices),
      stale_(job.train.staleness > 0),
      slice_added_(std::move(slice_added)) {
  const Layout& layout = shard.layout();
  expect(std::ssize(shard.pieces()) == layout.piece_count(), "a local shard with every piece");
  for (ParameterId id = 0; id < layout.parameter_count(); ++id) {
    const ParameterSpec& spec = layout.parameter(id);
    Own& own = own_.emplace_back(Own{weights_wire(spec, job), Dense(shard.device())});
    const Rounding rounding(job, layout.model_info(), id);
    if (!spec.frozen && spec.by_rows()) own.row_sum.emplace(shard.device(), rounding, spec);
    if (!spec.frozen && !spec.by_rows())
      own.dense_sum.emplace(shard.device(), shard.device(), rounding, Range{0, spec.size()});
  }
}

void LocalParameters::pull(const Slice& slice, std::span<const Lookup> /*lookups*/) {
  for (Own& own : own_) own.is_rounded &= slice == slice_;
  if (slice.index == 0 || stale_) sums_begun_ = false;
  slice_ = slice;
}

ConstMatrix LocalParameters::dense(ParameterId parameter) {
  const ParameterSpec& spec = shard_.layout().parameter(parameter);
  const ConstMatrix live{shard_.dense().values(shard_.layout().pieces_of(parameter).first, kWeightSlot).data,
                         spec.rows(), spec.cols()};
  Own& own = own_[parameter];
  if (own.weights_wire == Wire::kFp32) return live;
  const Matrix rounded = own.rounded_weights.resize(live.rows, live.cols);
  if (!std::exchange(own.is_rounded, true)) {
    shard_.device().copy(live, rounded, Write::kAssign);
    shard_.device().round_to_bfloat16({rounded.data, 1, rounded.size()});
  }
  return rounded;
}

void LocalParameters::gather(const Lookup& lookup, Matrix out) {
  shard_.gather(lookup.table, lookup.index->ids(), out);
  if (own_[lookup.table].weights_wire == Wire::kBf16) shard_.device().round_to_bfloat16(out);
}

void LocalParameters::begin_sums_once() {
  if (std::exchange(sums_begun_, true)) return;
  const SumScope sum{slice_.step, stale_ ? Range{slice_.index, 1} : Range{0, slices_}};
  for (ParameterId id = 0; id < std::ssize(own_); ++id) {
    Own& own = own_[id];
    if (own.row_sum) own.row_sum->begin(sum, &shard_.row_sum(id));
    if (own.dense_sum)
      own.dense_sum->begin(
          sum, shard_.dense().sum().row(shard_.dense().blocks(shard_.layout().pieces_of(id).first).first));
  }
}

Matrix LocalParameters::gradient(ParameterId parameter) {
  const ParameterSpec& spec = shard_.layout().parameter(parameter);
  begin_sums_once();
  if (auto& sum = own_[parameter].dense_sum) return {sum->room().data, spec.rows(), spec.cols()};
  return unused_gradients_.try_emplace(parameter, shard_.device(), spec.rows(), spec.cols())
      .first->second.view();
}

void LocalParameters::push(ParameterId parameter) {
  if (auto& sum = own_[parameter].dense_sum) sum->add_from_room(slice_.index);
}

void LocalParameters::push(ParameterId table, const RowSparse& rows) {
  begin_sums_once();
  if (auto& sum = own_[table].row_sum) sum->add_slice(slice_.index, rows.ids(), rows.values());
}

}  // namespace congru
