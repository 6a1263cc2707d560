#include "worker/replicas/reduced_parameters.h"

#include <algorithm>

namespace congru {
namespace {

// 4 MiB are enough to use a link's bandwidth. A small model takes less, or nothing would leave before
// backward ends.
Index full_bucket_floats(const ModelInfo& model_info) {
  Index dense = 0;
  for (const ParameterSpec& spec : model_info.parameters) dense += spec.by_rows() ? 0 : spec.size();
  return std::min<Index>(1 << 20, dense / 16);
}

}  // namespace

ReducedParameters::ReducedParameters(Parameters& inner, const ModelInfo& model_info, Link& link, Board& board,
                                     bool has_servers)
    : inner_(inner),
      model_info_(model_info),
      link_(link),
      board_(board),
      has_servers_(has_servers),
      full_bucket_floats_(full_bucket_floats(model_info)) {
  for (const ParameterSpec& spec : model_info.parameters)
    gathered_.emplace_back(link.device(), spec.rows(), spec.cols());
}

// A layer asks for this just before it computes. So a bucket holds whole layers, and leaves when there is
// work for it to overlap.
Matrix ReducedParameters::gradient(ParameterId parameter) {
  if (bucket_.empty() || bucket_floats_ < full_bucket_floats_) return inner_.gradient(parameter);
  // A GPU has reduced the bucket before while it computed this one. A CPU reduces at once.
  if (has_servers_) push_reduced();
  send_bucket();
  if (has_servers_ && link_.device().on_host()) push_reduced();
  return inner_.gradient(parameter);
}

void ReducedParameters::push(ParameterId parameter) {
  if (!model_info_.parameters[parameter].frozen) {
    bucket_.push_back(inner_.gradient(parameter));
    bucket_floats_ += bucket_.back().size();
  }
  pushed_.push_back(parameter);
}

void ReducedParameters::push(ParameterId table, const RowSparse& rows) {
  board_[link_.rank()].rows[table] = &rows;
  pushed_.push_back(table);
}

void ReducedParameters::send_bucket() {
  if (!bucket_.empty()) link_.all_reduce(bucket_);
  bucket_.clear();
  bucket_floats_ = 0;
  reducing_ = pushed_.size();
}

void ReducedParameters::push_reduced() {
  if (passed_on_ == reducing_) return;
  link_.finish();
  for (; passed_on_ < reducing_; ++passed_on_) {
    if (!model_info_.parameters[pushed_[passed_on_]].by_rows()) inner_.push(pushed_[passed_on_]);
  }
  inner_.send_pushed();
}

// The ids are on the host already, so only the values cross between devices.
void ReducedParameters::add_broadcasts_of(ParameterId table) {
  RowSparse& all = gathered_[table];
  all.clear();
  std::size_t room = 0;
  for (const Posted& posted : board_) room += posted.rows[table]->room();
  all.reserve(static_cast<Index>(room));
  for (Index rank = 0; rank < std::ssize(board_); ++rank) {
    const RowSparse& part = *board_[rank].rows[table];
    const Matrix values = all.append(part.ids());
    if (rank == link_.rank()) link_.device().copy(part.values(), values, Write::kAssign);
    broadcasts_.push_back({values, rank});
  }
}

void ReducedParameters::end_slice() {
  send_bucket();
  link_.meet();
  Index tokens = 0;
  for (const Posted& posted : board_) tokens += posted.tokens;
  inner_.set_tokens(tokens);
  broadcasts_.clear();
  for (const ParameterId id : pushed_) {
    const ParameterSpec& spec = model_info_.parameters[id];
    if (spec.by_rows() && !spec.frozen) add_broadcasts_of(id);
  }
  if (!broadcasts_.empty()) link_.broadcast(broadcasts_);
  link_.finish();
  for (std::size_t at = 0; at < pushed_.size(); ++at) {
    const ParameterId id = pushed_[at];
    if (model_info_.parameters[id].by_rows()) {
      gathered_[id].merge();
      inner_.push(id, gathered_[id]);
    } else if (at >= passed_on_) {
      inner_.push(id);
    }
  }
  pushed_.clear();
  reducing_ = passed_on_ = 0;
  inner_.end_slice();
}

}  // namespace congru
