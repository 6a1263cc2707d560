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

void peek_rows(Device& device, ConstMatrix table, Ids rows, Matrix out) {
  if (device.on_host()) {
    constexpr Index kRowsAhead = 16;
    for (Index at = 0; at < out.rows; ++at) {
      if (at + kRowsAhead < out.rows) prefetch_row(table.row(rows[at + kRowsAhead]), out.cols);
      std::copy_n(table.row(rows[at]), out.cols, out.row(at));
    }
    return;
  }
  Dense gathered(device, out.rows, out.cols);
  device.gather_rows(table, rows, gathered.view());
  const std::vector<float> values = gathered.to_host();
  for (Index at = 0; at < out.rows; ++at) std::copy_n(&values[at * out.cols], out.cols, out.row(at));
}

FrozenRows::FrozenRows(Live live, std::mutex& mutex)
    : live_(std::move(live)),
      mutex_(mutex),
      settled_(live_.rows),
      unsettled_(rows()),
      copies_(live_.cols, 1) {}

void FrozenRows::keep(Ids rows) {
  if (unsettled_ == 0) return;
  std::vector<Index> fresh;
  for (const Index row : rows) {
    if (row >= this->rows() || settled_[row]) continue;
    settled_[row] = true;
    fresh.push_back(row);
  }
  unsettled_ -= std::ssize(fresh);
  const Index cols = live_.cols;
  in_short_parts(fresh, cols, [&](Index /*first*/, Ids part) {
    room_.resize(part.size() * cols);
    live_.peek(part, {0, cols}, {room_.data(), std::ssize(part), cols});
    for (Index at = 0; at < std::ssize(part); ++at) {
      const IdMap::Place place = copies_.add(part[at], 0, 0);
      std::copy_n(&room_[at * cols], cols, copies_.records().row(place));
    }
  });
}

void FrozenRows::release_all_but(std::span<const IdMap::Place> rows) {
  settled_.assign(settled_.size(), true);
  for (const IdMap::Place row : rows) settled_[row] = false;
  unsettled_ = std::ssize(rows);
}

void FrozenRows::keep_all() {
  const Index each = divide_up(1 << 20, live_.cols);
  std::vector<Index> part;
  for (Index first = 0; first < rows() && unsettled_ > 0; first += each) {
    part.resize(chunk(rows(), first, each).count);
    std::iota(part.begin(), part.end(), first);
    keep(part);
  }
}

void FrozenRows::read(Ids rows, Range cols, float* out) {
  live_.prepare(rows, cols);
  std::vector<IdMap::Place> places;
  in_short_parts(rows, cols.count, [&](Index first, Ids part) {
    const Matrix own{out + first * cols.count, std::ssize(part), cols.count};
    const std::lock_guard lock(mutex_);
    if (!std::ranges::all_of(part, [&](Index row) { return settled_[row]; })) live_.peek(part, cols, own);
    for (Index at = 0; at < own.rows; ++at) {
      if (!settled_[part[at]]) continue;
      copies_.find_all(part.subspan(at, 1), places);
      std::copy_n(copies_.records().row(places.front()) + cols.first, cols.count, own.row(at));
    }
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
