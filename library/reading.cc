#include "library/reading.h"

#include <algorithm>
#include <numeric>

namespace congru {

bool Reading::writes_to(std::span<const float> memory) const {
  return std::ranges::any_of(wanted_, [&](const Wanted& one) {
    return std::less{}(one.out.data(), memory.data() + memory.size()) &&
           std::less<const float*>{}(memory.data(), one.out.data() + one.out.size());
  });
}

void Reading::add_rows(Wanted wanted, Range rows, Index cols) {
  wanted.out = wanted.out.subspan(rows.first * cols, rows.count * cols);
  if (wanted.rows) wanted.rows = wanted.rows->subspan(rows.first, rows.count);
  Part& part = parts_.emplace_back(Part{wanted});
  if (wanted.rows && ascend(*wanted.rows)) return;
  if (spare_->empty()) spare_->push_back(std::make_unique<Room>());
  part.room = std::move(spare_->back());
  spare_->pop_back();
  std::vector<Index> every_row(wanted.rows ? 0 : rows.count);
  std::iota(every_row.begin(), every_row.end(), rows.first);
  part.room->index.build(wanted.rows.value_or(every_row));
  if (wanted.rows) part.room->rows.resize(part.room->index.distinct().size() * cols);
}

void Reading::choose_parts(const Layout& layout) {
  for (; next_ < wanted_.size() && (parts_.empty() || wanted_[next_].slot == parts_.front().wanted.slot);
       ++next_) {
    const Wanted& one = wanted_[next_];
    const ParameterSpec& spec = layout.parameter(one.parameter);
    if (!spec.by_rows()) {
      parts_.push_back({one});
      continue;
    }
    const Index count = std::ssize(one.out) / spec.cols();
    const Range rows = chunk(count, next_row_, 32 * rows_each_part(spec.cols()));
    if (rows.count > 0) add_rows(one, rows, spec.cols());
    next_row_ = rows.end() < count ? rows.end() : 0;
    if (next_row_ > 0) return;
  }
}

void Reading::ask(RankParameters& parameters, const Slice& slice) {
  std::vector<WantedRows> rows;
  rows.reserve(parts_.size());
  for (const auto& [wanted, room] : parts_) {
    const ParameterSpec& spec = parameters.layout().parameter(wanted.parameter);
    if (!spec.by_rows()) continue;
    const Ids ids = room ? room->index.distinct() : wanted.rows.value();
    float* const out = room && wanted.rows ? room->rows.data() : wanted.out.data();
    rows.push_back({wanted.parameter, ids, wanted.known_only, {out, std::ssize(ids), spec.cols()}});
  }
  fetch_ =
      parameters.pulls().begin({slice, rows, rows.size() < parts_.size(), {}, parts_.front().wanted.slot});
}

void Reading::finish_parts(RankParameters& parameters) {
  fetch_.reset();
  for (auto& [wanted, room] : parts_) {
    const ParameterSpec& spec = parameters.layout().parameter(wanted.parameter);
    const Matrix out{wanted.out.data(), std::ssize(wanted.out) / spec.cols(), spec.cols()};
    if (!spec.by_rows() && wanted.rows) {
      parameters.device().gather_rows(parameters.pulls().dense().values(wanted.parameter), *wanted.rows, out);
    } else if (!spec.by_rows()) {
      parameters.pulls().dense().read(wanted.parameter, out.data);
    } else if (room && wanted.rows) {
      parameters.device().gather_rows({room->rows.data(), std::ssize(room->index.distinct()), out.cols},
                                      room->index.places(), out);
    }
    if (room) spare_->push_back(std::move(room));
  }
  parts_.clear();
}

PullState Reading::advance(RankParameters& parameters, const Slice& slice) {
  while (true) {
    if (parts_.empty()) choose_parts(parameters.layout());
    if (parts_.empty()) break;
    if (!fetch_) ask(parameters, slice);
    fetch_.value().deliver();
    if (const PullState state = fetch_.value().state(); state != PullState::kArrived) return state;
    finish_parts(parameters);
  }
  on_done_();
  return PullState::kArrived;
}

}  // namespace congru
