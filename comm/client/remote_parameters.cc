#include "comm/client/remote_parameters.h"

namespace congru {

RemoteParameters::RemoteParameters(Device& device, const Layout& layout, const Start& start, Outbox& outbox,
                                   Index rank)
    : routings_(layout),
      pulls_(device, layout, start.job, outbox, rank, routings_, false),
      sender_(device, layout, start.job, outbox, rank, routings_) {
  for (const ParameterSpec& spec : layout.model_info().parameters) rows_.emplace_back(device, 0, spec.cols());
}

void RemoteParameters::pull(const Slice& slice, std::span<const Lookup> lookups) {
  fetch_.reset();
  wanted_.clear();
  for (const auto& [table, index] : lookups) {
    Dense& rows = rows_[table];
    const Ids ids = index->distinct();
    rows.grow_for(std::ssize(ids) * rows.cols());
    wanted_.push_back({.table = table, .ids = ids, .out = rows.resize(std::ssize(ids), rows.cols())});
  }
  fetch_ = pulls_.begin({slice, wanted_, true});
}

void RemoteParameters::prefetch(const Slice& next, std::span<const Lookup> lookups) {
  wanted_.clear();
  for (const auto& [table, index] : lookups) wanted_.push_back({table, index->distinct()});
  pulls_.prefetch(next.step, wanted_);
}

void RemoteParameters::receive(TaskId from, const Message& message) {
  pulls_.receive(from, message);
  if (fetch_) fetch_->deliver();
}

bool RemoteParameters::arrived_before(ParameterId parameter) const {
  return fetch_ && fetch_->has_rows() && pulls_.dense().arrived_before(parameter);
}

void RemoteParameters::gather(const Lookup& lookup, Matrix out) {
  const Dense& rows = rows_[lookup.table];
  rows.device().gather_rows(rows.view(), lookup.index->places(), out);
}

// Its dense weights are its own copy, so it keeps them in case another slice of the step comes.
void RemoteParameters::end_slice() {
  pulls_.end_slice(false);
  sender_.end_slice();
}

}  // namespace congru
