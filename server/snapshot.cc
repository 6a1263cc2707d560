#include "server/snapshot.h"

#include <algorithm>
#include <thread>

#include "base/error.h"
#include "comm/messages/messages.h"
#include "server/shard_files.h"

namespace congru {
namespace {

// With its entry in a list that has room to grow, and the allocator's own bytes.
constexpr Index old_row_bytes(Index cols) { return cols * kFloatBytes + 64; }

}  // namespace

Snapshot::Snapshot(Shard& shard, Path path, Index most_bytes, bool only_finite)
    : shard_(shard),
      path_(std::move(path)),
      most_bytes_(most_bytes),
      only_finite_(only_finite),
      table_pieces_(shard.layout().piece_count()) {
  const Layout& layout = shard.layout();
  std::vector<const IdTable*> id_tables;
  for (ParameterId table = 0; table < layout.parameter_count(); ++table) {
    if (shard.id_table(table) == nullptr) continue;
    std::ranges::copy(id_tables.emplace_back(shard.id_table(table))->saved_tensors(),
                      std::back_inserter(tensors_));
  }
  for (const bool by_rows : {false, true}) {
    dense_blocks_ = std::ssize(blocks_);
    for (const PieceId piece : shard.pieces()) {
      if (layout.parameter(layout.piece(piece)).by_rows() == by_rows) add_blocks(piece);
    }
  }
  write_id_tables(id_tables);
  if (shard.device().on_host()) {
    shard.set_before_update([this] { return before_update(); });
    return;
  }
  const auto lock = wait_for_room([&] { return bytes_before_.back() - bytes_before_[next_block_]; });
  copy_blocks_before(std::ssize(blocks_));
}

Snapshot::~Snapshot() { shard_.set_before_update({}); }

void Snapshot::write_id_tables(std::span<const IdTable* const> tables) noexcept {
  try {
    for (const IdTable* table : tables) {
      if (!file_) file_.emplace(path_, tensors_);
      table->save([&](std::span<const float> values) {
        file_->write(values);
        shard_.note_progress();
      });
    }
  } catch (...) {
    error_ = std::current_exception();
    next_block_ = std::ssize(blocks_);
  }
}

void Snapshot::add_blocks(PieceId piece) {
  const Piece& shape = shard_.layout().piece(piece);
  const Index rows_each = rows_each_part(shape.cols);
  table_pieces_[piece] = {std::ssize(blocks_), divide_up(shape.rows, rows_each),
                          std::vector<bool>(shape.rows)};
  for (int slot = 0; slot < shard_.slots(piece); ++slot) {
    tensors_.push_back(saved_tensor(shard_.layout(), piece, slot));
    for (Index first = 0; first < shape.rows; first += rows_each) {
      blocks_.push_back({piece, shard_.values(piece, slot).row_range(chunk(shape.rows, first, rows_each))});
      bytes_before_.push_back(bytes_before_.back() + blocks_.back().live.size() * kFloatBytes);
    }
  }
}

template <class BytesNeeded>
std::unique_lock<std::mutex> Snapshot::wait_for_room(const BytesNeeded& bytes_needed) {
  for (Index seen = next_block_;;) {
    std::unique_lock lock(mutex_);
    if (next_block_ == std::ssize(blocks_) || bytes_ + bytes_needed() <= most_bytes_) return lock;
    lock.unlock();
    // There may be no other thread to write. If there is, waiting for its lock could last to the file's end.
    if (const std::unique_lock writing(writing_, std::try_to_lock); writing) {
      write_block();
    } else {
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
    if (const Index written = next_block_; std::exchange(seen, written) != written) shard_.note_progress();
  }
}

std::unique_lock<std::mutex> Snapshot::before_update() {
  const Index row_bytes = bytes_of_changing_rows();
  const Index dense_end = std::exchange(dense_copied_, true) ? 0 : dense_blocks_;
  std::unique_lock lock = wait_for_room(
      [&] { return row_bytes + std::max<Index>(0, bytes_before_[dense_end] - bytes_before_[next_block_]); });
  if (next_block_ == std::ssize(blocks_)) return lock;
  copy_blocks_before(dense_end);
  for (ParameterId table = 0; table < shard_.layout().parameter_count(); ++table) {
    if (shard_.holds_table(table) && shard_.id_table(table) == nullptr) copy_rows(table);
  }
  peak_bytes_ = std::max(peak_bytes_, bytes_);
  return lock;
}

// At most.
Index Snapshot::bytes_of_changing_rows() {
  const Layout& layout = shard_.layout();
  Index bytes = 0;
  for (ParameterId table = 0; table < layout.parameter_count(); ++table) {
    if (!shard_.holds_table(table)) continue;
    const Ids ids = shard_.row_sum(table).ids();
    if (ids.empty()) continue;
    const int slots = shard_.slots(layout.piece_of_row(table, ids.front()));
    bytes += std::ssize(ids) * slots * old_row_bytes(layout.parameter(table).cols());
  }
  return bytes;
}

void Snapshot::copy_blocks_before(Index end) {
  for (Index number = next_block_; number < end; ++number) {
    Block& block = blocks_[number];
    read(block, block.old_values);
    bytes_ += block.live.size() * kFloatBytes;
  }
  peak_bytes_ = std::max(peak_bytes_, bytes_);
}

void Snapshot::copy_rows(ParameterId table) {
  const Layout& layout = shard_.layout();
  const Index rows_each = rows_each_part(layout.parameter(table).cols());
  for (const Index id : shard_.row_sum(table).ids()) {
    const PieceId piece = layout.piece_of_row(table, id);
    const Index row = layout.place_in_piece(table, id);
    auto& [first_block, blocks_each_slot, changed] = table_pieces_[piece];
    if (changed[row]) continue;
    changed[row] = true;
    for (int slot = 0; slot < shard_.slots(piece); ++slot) {
      const Index number = first_block + slot * blocks_each_slot + row / rows_each;
      if (number < next_block_) continue;
      Block& block = blocks_[number];
      const Index cols = block.live.cols;
      block.old_rows.push_back({row % rows_each, std::make_unique_for_overwrite<float[]>(cols)});
      std::copy_n(block.live.row(row % rows_each), cols, block.old_rows.back().values.get());
      bytes_ += old_row_bytes(cols);
    }
  }
}

void Snapshot::read(const Block& block, std::vector<float>& values) const {
  values.resize(block.live.size());
  Device& device = shard_.device();
  if (device.on_host()) {
    std::copy_n(block.live.data, values.size(), values.begin());
  } else {
    device.download(block.live.data, std::as_writable_bytes(std::span(values)));
    device.wait();
  }
}

void Snapshot::write_block() noexcept {
  std::unique_lock lock(mutex_);
  if (next_block_ == std::ssize(blocks_)) return;
  try {
    Block block = std::move(blocks_[next_block_]);
    const Index cols = block.live.cols;
    bytes_ -= std::ssize(block.old_values) * kFloatBytes + std::ssize(block.old_rows) * old_row_bytes(cols);
    block.old_values.empty() ? read(block, values_) : values_.swap(block.old_values);
    ++next_block_;
    lock.unlock();

    for (const auto& [row, old] : block.old_rows) std::copy_n(old.get(), cols, &values_[row * cols]);
    const ParameterSpec& spec = shard_.layout().parameter(shard_.layout().piece(block.piece));
    if ((spec.rule ? !spec.is_plain_sum() : only_finite_) && !all_finite(values_)) {
      throw Error("{} is no longer finite; lower the rate, or clip the gradient (train.rate, train.clip)",
                  spec.name);
    }
    if (!file_) file_.emplace(path_, tensors_);
    file_->write(values_);
  } catch (...) {
    // No update waits any more, and `write_next` reports it.
    error_ = std::current_exception();
    if (!lock) lock.lock();
    next_block_ = std::ssize(blocks_);
  }
}

bool Snapshot::write_next() {
  const std::lock_guard writing(writing_);
  write_block();
  if (error_) std::rethrow_exception(error_);
  if (next_block_ < std::ssize(blocks_)) return true;
  if (!file_) file_.emplace(path_, tensors_);
  checksum_ = file_->finish();
  return false;
}

}  // namespace congru
