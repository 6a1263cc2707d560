#include "server/frozen_rows.h"

#include <algorithm>
#include <numeric>

#include "ops/prefetch.h"

namespace congru {
namespace {

// Calls `work` with parts of the rows that each take a tenth of a millisecond or so.
void in_short_parts(Ids rows, Index cols, const auto& work) {
  const Index each = std::clamp<Index>((1 << 16) / cols, 1, 2048);
  for (Index first = 0; first < std::ssize(rows); first += each)
    work(first, rows.subspan(first, chunk(std::ssize(rows), first, each).count));
}

}  // namespace

FrozenRows::FrozenRows(Device& device, Live live, std::mutex& mutex)
    : device_(device),
      live_(std::move(live)),
      mutex_(mutex),
      cols_(live_().cols),
      settled_(live_().rows),
      unsettled_(rows()),
      copies_(cols_, 1) {}

void FrozenRows::read_live(Ids rows, Range cols, std::span<float* const> outs) {
  if (rows.empty()) return;
  const ConstMatrix live = live_().col_range(cols);
  if (device_.on_host()) {
    constexpr std::size_t kRowsAhead = 16;
    for (std::size_t at = 0; at < rows.size(); ++at) {
      if (at + kRowsAhead < rows.size()) prefetch_row(live.row(rows[at + kRowsAhead]), cols.count);
      std::copy_n(live.row(rows[at]), cols.count, outs[at]);
    }
    return;
  }
  Dense gathered(device_, std::ssize(rows), cols.count);
  device_.gather_rows(live, rows, gathered.view());
  const std::vector<float> values = gathered.to_host();
  for (std::size_t at = 0; at < rows.size(); ++at)
    std::copy_n(&values[at * cols.count], cols.count, outs[at]);
}

void FrozenRows::keep(Ids rows) {
  if (unsettled_ == 0) return;
  std::vector<Index> fresh;
  std::vector<IdMap::Place> places;
  for (const Index row : rows) {
    if (row >= this->rows() || settled_[row]) continue;
    settled_[row] = true;
    fresh.push_back(row);
    places.push_back(copies_.add(row, 0, 0));
  }
  unsettled_ -= std::ssize(fresh);
  std::vector<float*> outs;
  for (const IdMap::Place place : places) outs.push_back(copies_.records().row(place));
  read_live(fresh, {0, cols_}, outs);
}

void FrozenRows::keep_all() {
  const Index each = divide_up(1 << 20, cols_);
  std::vector<Index> part;
  for (Index first = 0; first < rows() && unsettled_ > 0; first += each) {
    part.resize(chunk(rows(), first, each).count);
    std::iota(part.begin(), part.end(), first);
    keep(part);
  }
}

void FrozenRows::read(Ids rows, Range cols, float* out) {
  std::vector<IdMap::Place> places;
  std::vector<Index> live;
  std::vector<float*> outs;
  in_short_parts(rows, cols.count, [&](Index first, Ids part) {
    live.clear();
    outs.clear();
    const std::lock_guard lock(mutex_);
    for (Index at = 0; at < std::ssize(part); ++at) {
      float* const to = out + (first + at) * cols.count;
      if (settled_[part[at]]) {
        copies_.find_all(part.subspan(at, 1), places);
        std::copy_n(copies_.records().row(places.front()) + cols.first, cols.count, to);
      } else {
        live.push_back(part[at]);
        outs.push_back(to);
      }
    }
    read_live(live, cols, outs);
  });
}

void FrozenRows::release(Ids rows) {
  std::vector<IdMap::Place> places;
  in_short_parts(rows, 1, [&](Index /*first*/, Ids part) {
    const std::lock_guard lock(mutex_);
    for (const Index row : part) {
      if (settled_[row]) {
        copies_.find_all({&row, 1}, places);
        copies_.remove(places.front(), 0);
      } else {
        settled_[row] = true;
        --unsettled_;
      }
    }
  });
}

}  // namespace congru
