#include "server/stream_sum.h"

namespace congru {

void Term::add(Gradient part) {
  const auto* const rows = std::get_if<RowValues>(&part);
  const Index number = rows != nullptr ? rows->part : 0;
  const bool is_last = rows == nullptr || rows->last;
  if (parts_.try_emplace(number, std::move(part)).second && is_last) part_count_ = number + 1;
}

StreamSum::StreamSum(Shard& shard, const Job& job, PieceId stream)
    : shard_(shard), id_(stream), piece_(shard.layout().piece(stream)) {
  const Rounding rounding(job, shard.layout().model_info(), piece_.parameter);
  const ParameterSpec& spec = shard.layout().parameter(piece_);
  wire_ = rounding.wire();
  if (spec.by_rows()) {
    rows_.emplace(shard.device(), rounding, spec);
    unpacked_.emplace(shard.device(), spec.rows(), spec.cols());
  } else {
    dense_.emplace(shard.device(), shard.device(), rounding, Range{piece_.first, piece_.cols});
  }
}

void StreamSum::begin(const SumScope& sum) {
  if (rows_) rows_->begin(sum, &shard_.row_sum(piece_.parameter));
  if (dense_) dense_->begin(sum, shard_.dense().sum().row(shard_.dense().blocks(id_).first));
}

void StreamSum::add(Range slices, const Term& term, Dense& scratch) {
  if (!dense_) return add_rows(slices, term);
  const Payload& payload = std::get<PieceValues>(term.parts().begin()->second).values;
  if (payload.bytes.empty()) return dense_->add(slices, nullptr);
  const float* values = floats_in_place(wire_, payload, shard_.device());
  if (values == nullptr) {
    const Matrix unpacked = scratch.resize(1, piece_.cols);
    unpack(wire_, payload, shard_.device(), unpacked);
    values = unpacked.data;
  }
  dense_->add(slices, values);
}

// Parts from a worker on this host still lie one behind the other.
std::optional<RowTreeSum::Rows> StreamSum::rows_in_place(const Term& term) {
  const auto& first = std::get<RowValues>(term.parts().begin()->second);
  const float* const values = floats_in_place(wire_, first.values, shard_.device());
  if (values == nullptr) return std::nullopt;
  if (term.parts().size() == 1)
    return {{first.rows.ids,
             {values, std::ssize(first.rows.ids), piece_.cols},
             first.counts,
             first.values.owner}};
  const auto owners = std::make_shared<std::vector<Payload>>();
  joined_ids_.clear();
  for (const auto& [number, part] : term.parts()) {
    const auto& rows = std::get<RowValues>(part);
    if (!rows.counts.empty() ||
        floats_in_place(wire_, rows.values, shard_.device()) != values + joined_ids_.size() * piece_.cols)
      return std::nullopt;
    joined_ids_.insert(joined_ids_.end(), rows.rows.ids.begin(), rows.rows.ids.end());
    owners->push_back(rows.values);
  }
  return {{joined_ids_, {values, std::ssize(joined_ids_), piece_.cols}, {}, owners}};
}

void StreamSum::add_rows(Range slices, const Term& term) {
  if (std::optional<RowTreeSum::Rows> rows = rows_in_place(term))
    return rows_.value().add(slices, std::move(*rows));
  // A step of one slice needs no copy beside the shard's.
  RowSparse* const result = rows_.value().result_if_whole(slices);
  RowSparse& all = result != nullptr ? *result : unpacked_.value();
  all.clear();
  for (const auto& [number, part] : term.parts()) {
    const auto& rows = std::get<RowValues>(part);
    unpack(wire_, rows.values, shard_.device(), all.append(rows.rows.ids));
    all.counts().insert(all.counts().end(), rows.counts.begin(), rows.counts.end());
  }
  if (all.counts().size() != all.ids().size()) all.counts().clear();
  if (result == nullptr) rows_.value().add(slices, {all.ids(), all.values(), all.counts()});
}

bool StreamSum::finish() {
  if (!dense_) return false;
  const bool has_sum = dense_->nodes().front().has_values;
  shard_.dense().set_left_out(id_, !has_sum);
  return has_sum;
}

}  // namespace congru
