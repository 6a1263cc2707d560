#include "server/shard.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "ops/upload_ahead.h"

namespace congru {

static_assert(Layout::kDensePieceFloats % Shard::kBlockFloats == 0,
              "a parameter's pieces must leave no gaps");

Shard::Shard(Device& device, const Layout& layout, std::vector<PieceId> pieces, int moments,
             std::function<void()> progressed)
    : device_(device),
      layout_(layout),
      pieces_(std::move(pieces)),
      progressed_(std::move(progressed)),
      rank_of_piece_(layout.piece_count(), -1),
      first_row_(layout.piece_count()),
      dense_sum_(device),
      tables_(layout.parameter_count()),
      row_squares_(device) {
  for (const PieceId id : pieces_) {
    const ParameterSpec& spec = layout.parameter(layout.piece(id));
    if (!spec.by_rows() && !spec.frozen) trained_blocks_ += blocks(id).count;
  }
  std::array<Index, 2> dense_blocks{0, trained_blocks_};  // Where the next trained and frozen piece go.
  std::vector<Index> table_rows(layout.parameter_count());
  for (Index rank = 0; rank < std::ssize(pieces_); ++rank) {
    const PieceId id = pieces_[rank];
    const Piece& piece = layout.piece(id);
    const bool by_rows = layout.parameter(piece).by_rows();
    Index& used =
        by_rows ? table_rows[piece.parameter] : dense_blocks[layout.parameter(piece).frozen ? 1 : 0];
    rank_of_piece_[id] = rank;
    first_row_[id] = used;
    used += by_rows ? piece.rows : blocks(id).count;
  }
  dense_ = make_slots(dense_blocks[1], kBlockFloats, 1);
  for (int moment = 0; moment < moments; ++moment) dense_.emplace_back(device, trained_blocks_, kBlockFloats);
  for (ParameterId id = 0; id < layout.parameter_count(); ++id) {
    const ParameterSpec& spec = layout.parameter(id);
    if (table_rows[id] == 0) continue;
    tables_[id] = std::make_unique<Table>(
        Table{make_slots(table_rows[id], spec.cols(), spec.trained() ? 1 + moments : 1),
              RowSparse(device, spec.rows(), spec.cols())});
  }
}

Shard::Slots Shard::make_slots(Index rows, Index cols, int count) const {
  Slots slots;
  for (int slot = 0; slot < count; ++slot) slots.emplace_back(device_, rows, cols);
  return slots;
}

bool Shard::holds(PieceId piece) const {
  return piece >= 0 && piece < layout_.piece_count() && rank_of_piece_[piece] >= 0;
}

bool Shard::holds_table(ParameterId table) const {
  return table >= 0 && table < layout_.parameter_count() && tables_[table] != nullptr;
}

std::optional<Index> Shard::missing_row(ParameterId table, Ids rows) const {
  const auto count = static_cast<std::size_t>(layout_.parameter(table).rows());
  const auto found = std::ranges::find_if(rows, [&](Index row) {
    return static_cast<std::size_t>(row) >= count || rank_of_piece_[layout_.piece_of_row(table, row)] < 0;
  });
  return found == rows.end() ? std::nullopt : std::optional(*found);
}

int Shard::slots(PieceId piece) const {
  if (layout_.parameter(layout_.piece(piece)).frozen) return 1;
  const auto& table = tables_[layout_.piece(piece).parameter];
  return static_cast<int>((table ? table->slots : dense_).size());
}

Matrix Shard::values(PieceId piece, int slot) {
  const Piece& cut = layout_.piece(piece);
  const auto& table = tables_[cut.parameter];
  return {(table ? table->slots : dense_)[slot].view().row(first_row_[piece]), cut.rows, cut.cols};
}

Payload Shard::lend(PieceId piece) { return payload_in(dense_[kWeightSlot], values(piece, kWeightSlot)); }

Range Shard::blocks(PieceId piece) const {
  return {first_row_[piece], divide_up(layout_.piece(piece).size(), kBlockFloats)};
}

Matrix Shard::dense_sum() { return dense_sum_.resize(trained_blocks_, kBlockFloats); }

void Shard::clear_row_sums() {
  for (const auto& table : tables_) {
    if (table) table->sum.clear();
  }
}

Ids Shard::local_rows(ParameterId table, Ids ids) {
  if (local_rows_.capacity() < ids.size()) local_rows_.reserve(2 * ids.size());
  local_rows_.resize(ids.size());
  std::ranges::transform(ids, local_rows_.begin(), [&](Index id) {
    return first_row_[layout_.piece_of_row(table, id)] + layout_.place_in_piece(table, id);
  });
  return local_rows_;
}

void Shard::gather(ParameterId table, Ids ids, Matrix out) {
  if (!ids.empty())
    device_.gather_rows(tables_[table]->slots[kWeightSlot].view(), local_rows(table, ids), out);
}

void Shard::upload_rows_ahead(ParameterId table, Ids ids) { upload_ahead(device_, local_rows(table, ids)); }

void Shard::set_left_out(PieceId piece, bool left_out) {
  if (left_out) {
    left_out_.insert(piece);
  } else {
    left_out_.erase(piece);
  }
}

void Shard::square(PieceId piece) {
  const Matrix dense = dense_sum();
  device_.square_rows(dense.row_range(blocks(piece)),
                      row_squares_.resize(dense.rows, 1).row(blocks(piece).first));
  dense_squared_ = true;
}

void Shard::square_sums() {
  const auto each_gradient_table = [&](const auto& visit) {
    for (ParameterId id = 0; id < layout_.parameter_count(); ++id) {
      if (tables_[id] && layout_.parameter(id).trained()) visit(id, tables_[id]->sum);
    }
  };
  const Matrix dense = dense_sum();
  Index rows = dense.rows;
  each_gradient_table([&](ParameterId /*id*/, RowSparse& sum) {
    sum.merge();
    rows += sum.values().rows;
  });
  row_squares_.grow_for(rows);
  float* next = row_squares_.resize(rows, 1).data;
  if (!std::exchange(dense_squared_, false)) device_.square_rows(dense, next);
  next += dense.rows;
  if (std::cmp_less(rank_of_row_.capacity(), rows - dense.rows))
    rank_of_row_.reserve(2 * (rows - dense.rows));
  rank_of_row_.clear();
  each_gradient_table([&](ParameterId table, RowSparse& sum) {
    device_.square_rows(sum.values(), next);
    next += sum.values().rows;
    for (const Index id : sum.ids()) rank_of_row_.push_back(rank_of_piece_[layout_.piece_of_row(table, id)]);
  });
}

const std::vector<double>& Shard::squares_by_piece() {
  squares_.assign(pieces_.size(), 0);
  for (const PieceId piece : pieces_) {
    const ParameterSpec& spec = layout_.parameter(layout_.piece(piece));
    if (spec.by_rows() || spec.frozen || left_out_.contains(piece)) continue;
    const auto own = std::span(host_squares_).subspan(blocks(piece).first, blocks(piece).count);
    squares_[rank_of_piece_[piece]] = std::accumulate(own.begin(), own.end(), 0.0);
  }
  Index row = trained_blocks_;
  for (const Index rank : rank_of_row_) squares_[rank] += host_squares_[row++];
  return squares_;
}

const std::vector<double>& Shard::finish_sums() {
  square_sums();
  row_squares_.download(host_squares_);
  device_.wait();
  return squares_by_piece();
}

const std::vector<double>& Shard::finish_and_apply(const UpdateRule& rule, Clipping clipping) {
  square_sums();
  const Index download = row_squares_.begin_download(host_squares_);
  float* const scale = decided_scale_.resize(1, 1).data;
  device_.clipping_scale({row_squares_.data(), 1, row_squares_.rows()}, clipping, scale);
  begin_update(rule, scale);
  update_blocks(update_left());
  device_.finish_download(download);
  return squares_by_piece();
}

Update Shard::update_of(ConstMatrix gradient, Ids rows, Slots& slots, Range part) const {
  const auto slot = [&](std::size_t index) {
    return index < slots.size() ? slots[index].view().row_range(part) : Matrix{};
  };
  return {rule_, gradient, rows, slot(0), slot(1), slot(2), scale_};
}

void Shard::apply(const UpdateRule& rule) {
  begin_update(rule);
  update_blocks(update_left());
}

void Shard::update_blocks(Index count) {
  Index next = unupdated_.first;
  const Index end = chunk(unupdated_.end(), next, count).end();
  const auto update_up_to = [&](Index block) {
    const Range part{next, std::min(block, end) - next};
    if (part.count > 0) device_.update(update_of(dense_sum().row_range(part), {}, dense_, part));
  };
  for (auto piece = left_out_.begin(); piece != left_out_.end() && blocks(*piece).first < end;
       piece = left_out_.erase(piece)) {
    update_up_to(blocks(*piece).first);
    next = blocks(*piece).end();
  }
  update_up_to(end);
  next = std::max(next, end);
  unupdated_ = {next, unupdated_.end() - next};
}

void Shard::begin_update(const UpdateRule& rule, const float* scale) {
  const auto lock = before_update_ ? before_update_() : std::unique_lock<std::mutex>();
  dense_[kWeightSlot].unshare();
  rule_ = rule;
  scale_ = scale;
  unupdated_ = {0, trained_blocks_};
  for (ParameterId id = 0; id < layout_.parameter_count(); ++id) {
    if (!tables_[id] || layout_.parameter(id).frozen) continue;
    auto& [slots, sum] = *tables_[id];
    const Ids rows = local_rows(id, sum.ids());
    if (layout_.parameter(id).trained()) {
      device_.update(update_of(sum.values(), rows, slots, {0, slots[kWeightSlot].rows()}));
    } else {
      device_.scatter_rows(sum.values(), rows, slots[kWeightSlot].view(), Write::kAssign);
    }
    sum.clear();
  }
}

}  // namespace congru
