#include "worker/replicas/reduced_parameters.h"

namespace congru {
namespace {

// Large enough to use a link's bandwidth, and small enough that most of a model leaves before backward ends.
constexpr Index kBucketFloats = 1 << 20;

}  // namespace

ReducedParameters::ReducedParameters(Parameters& inner, const Blueprint& blueprint, Link& link, Board& board)
    : inner_(inner), blueprint_(blueprint), link_(link), board_(board) {
  for (const ParameterSpec& spec : blueprint.parameters)
    gathered_.emplace_back(link.device(), spec.rows(), spec.cols());
}

void ReducedParameters::push(ParameterId parameter) {
  bucket_.push_back(inner_.gradient(parameter));
  bucket_floats_ += bucket_.back().size();
  if (bucket_floats_ >= kBucketFloats) send_bucket();
  pushed_.push_back(parameter);
  finish_if_last();
}

void ReducedParameters::push(ParameterId table, const RowSparse& rows) {
  board_[link_.rank()][table] = &rows;
  pushed_.push_back(table);
  finish_if_last();
}

void ReducedParameters::send_bucket() {
  if (!bucket_.empty()) link_.all_reduce(bucket_);
  bucket_.clear();
  bucket_floats_ = 0;
}

// The ids are on the host already, so only the values cross between devices.
void ReducedParameters::gather_rows(ParameterId table) {
  RowSparse& all = gathered_[table];
  all.clear();
  std::size_t room = 0;
  for (const auto& of_rank : board_) room += of_rank[table]->room();
  all.reserve(static_cast<Index>(room));
  for (Index rank = 0; rank < std::ssize(board_); ++rank) {
    const RowSparse& part = *board_[rank][table];
    const Matrix values = all.append(part.ids());
    if (rank == link_.rank()) link_.device().copy(part.values(), values, Write::kAssign);
    link_.broadcast(values, rank);
  }
}

void ReducedParameters::finish_if_last() {
  if (pushed_.size() < blueprint_.parameters.size()) return;
  send_bucket();
  link_.meet();
  for (const ParameterId id : pushed_) {
    if (blueprint_.parameters[id].by_rows()) gather_rows(id);
  }
  link_.finish();
  for (const ParameterId id : pushed_) {
    if (blueprint_.parameters[id].by_rows()) {
      gathered_[id].merge();
      inner_.push(id, gathered_[id]);
    } else {
      inner_.push(id);
    }
  }
  pushed_.clear();
}

}  // namespace congru
