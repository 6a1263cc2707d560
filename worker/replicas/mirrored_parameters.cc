#include "worker/replicas/mirrored_parameters.h"

#include <algorithm>

namespace congru {

MirroredParameters::MirroredParameters(Parameters* source, const ModelInfo& model_info, Link& link)
    : source_(source), model_info_(model_info), link_(link) {
  for (const ParameterSpec& spec : model_info.parameters) {
    const Index rows = source != nullptr || spec.by_rows() ? 0 : spec.rows();
    copies_.push_back({Dense(link.device(), rows, spec.cols()), Dense(link.device())});
  }
}

void MirroredParameters::pull(const Slice& slice, std::span<const Lookup> lookups) {
  slice_ = slice;
  lookups_.assign(lookups.begin(), lookups.end());
}

void MirroredParameters::pull_for(std::span<MirroredParameters* const> all) {
  joint_lookups_.clear();
  for (MirroredParameters* replica : all) replica->tables_.clear();
  for (ParameterId table = 0; table < std::ssize(copies_); ++table) {
    const auto wants_rows = [&](const MirroredParameters* replica) {
      return std::ranges::count(replica->lookups_, table, &Lookup::table) > 0;
    };
    if (std::ranges::none_of(all, wants_rows)) continue;
    ids_.clear();
    for (MirroredParameters* replica : all) {
      const Ids own = wants_rows(replica)
                          ? std::ranges::find(replica->lookups_, table, &Lookup::table)->index->distinct()
                          : Ids{};
      replica->tables_.push_back(table);
      replica->copies_[table].own_rows = {std::ssize(ids_), std::ssize(own)};
      ids_.insert(ids_.end(), own.begin(), own.end());
    }
    for (MirroredParameters* replica : all) replica->copies_[table].row_count = std::ssize(ids_);
    copies_[table].all_rows.build(ids_);
    joint_lookups_.push_back({table, &copies_[table].all_rows});
  }
  source_->pull(slice_, joint_lookups_);
}

void MirroredParameters::distribute() {
  broadcasts_.clear();
  for (const ParameterId table : tables_) {
    Copy& copy = copies_[table];
    copy.weights.grow_for(copy.row_count * copy.weights.cols());
    const Matrix rows = copy.weights.resize(copy.row_count, copy.weights.cols());
    if (source_ != nullptr) source_->gather({table, &copy.all_rows}, rows);
    broadcasts_.push_back({rows});
  }
  if (std::exchange(dense_for_, slice_) != slice_) {
    for (ParameterId id = 0; id < std::ssize(copies_); ++id) {
      if (model_info_.parameters[id].by_rows()) continue;
      // The root of a broadcast only reads.
      const ConstMatrix weights = dense(id);
      broadcasts_.push_back({{const_cast<float*>(weights.data), weights.rows, weights.cols}});
    }
  }
  link_.broadcast(broadcasts_);
  link_.finish();
}

ConstMatrix MirroredParameters::dense(ParameterId parameter) {
  return source_ != nullptr ? source_->dense(parameter) : ConstMatrix(copies_[parameter].weights.view());
}

void MirroredParameters::gather(const Lookup& lookup, Matrix out) {
  const Copy& copy = copies_[lookup.table];
  link_.device().gather_rows(copy.weights.view().row_range(copy.own_rows), lookup.index->places(), out);
}

Matrix MirroredParameters::gradient(ParameterId parameter) {
  if (source_ != nullptr) return source_->gradient(parameter);
  const ParameterSpec& spec = model_info_.parameters[parameter];
  return copies_[parameter].gradient.resize(spec.rows(), spec.cols());
}

void MirroredParameters::push(ParameterId parameter) {
  if (source_ != nullptr) source_->push(parameter);
}

void MirroredParameters::push(ParameterId table, const RowSparse& rows) {
  if (source_ != nullptr) source_->push(table, rows);
}

}  // namespace congru
