#include "server/shard.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"

namespace congru {

static_assert(Layout::kDensePieceFloats % Shard::kBlockFloats == 0,
              "a parameter's pieces must leave no gaps");

Shard::Shard(Device& device, const Layout& layout, std::vector<PieceId> pieces, int moments,
             std::function<void()> progressed, Index seed)
    : device_(device),
      layout_(layout),
      pieces_(std::move(pieces)),
      progressed_(std::move(progressed)),
      moments_(moments),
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
  int dense_moments = 0;
  for (const PieceId id : pieces_) {
    const ParameterId parameter = layout.piece(id).parameter;
    const ParameterSpec& spec = layout.parameter(parameter);
    if (!spec.by_rows()) dense_moments = std::max(dense_moments, moments_of(spec));
    if (spec.by_rows() && !tables_[parameter]) make_table(parameter, table_rows[parameter], seed);
  }
  dense_.emplace_back(device, dense_blocks[1], kBlockFloats);
  for (int moment = 0; moment < dense_moments; ++moment)
    dense_.emplace_back(device, trained_blocks_, kBlockFloats);
  for (const PieceId id : pieces_) {
    if (!layout.parameter(layout.piece(id)).by_rows())
      parameter_before_[blocks(id).end()] = layout.piece(id).parameter;
  }
  set_last_step(0);
}

void Shard::set_last_step(Index step, std::vector<Skipped> skipped) {
  last_step_ = step;
  skipped_ = std::move(skipped);
  skipped_.resize(layout_.parameter_count());
}

int Shard::moments_of(const ParameterSpec& spec) const {
  return !spec.trained() ? 0 : spec.rule ? spec.rule->optimizer.moments() : moments_;
}

void Shard::make_table(ParameterId id, Index rows, Index seed) {
  const ParameterSpec& spec = layout_.parameter(id);
  Table& table =
      *(tables_[id] = std::make_unique<Table>(Table{{}, RowSparse(device_, spec.rows(), spec.cols())}));
  if (!spec.any_id) {
    for (int slot = 0; slot <= moments_of(spec); ++slot)
      table.slots.emplace_back(device_, rows, slot == kWeightSlot ? spec.cols() : spec.moment_cols());
    return;
  }
  std::vector<Index> parts;
  for (const PieceId piece : pieces_) {
    if (layout_.piece(piece).parameter == id) parts.push_back(layout_.piece(piece).part);
  }
  table.by_id = std::make_unique<IdTable>(device_, layout_, id, std::move(parts), moments_of(spec), seed);
}

bool Shard::holds(PieceId piece) const {
  return piece >= 0 && piece < layout_.piece_count() && rank_of_piece_[piece] >= 0;
}

std::vector<TableSize> Shard::table_sizes() const {
  std::vector<TableSize> sizes;
  for (ParameterId id = 0; id < layout_.parameter_count(); ++id) {
    if (const IdTable* table = id_table(id)) sizes.push_back({id, table->size(), table->evictions()});
  }
  return sizes;
}

bool Shard::holds_table(ParameterId table) const {
  return table >= 0 && table < layout_.parameter_count() && tables_[table] != nullptr;
}

std::optional<Index> Shard::missing_row(ParameterId table, Ids rows) const {
  const auto count = static_cast<std::size_t>(layout_.parameter(table).rows());
  if (std::ssize(pieces_) == layout_.piece_count() &&
      (count == 0 || all_below(rows, static_cast<Index>(count))))
    return std::nullopt;
  const TableCut cut = layout_.cut_of(table);
  const auto found = std::ranges::find_if(rows, [&](Index row) {
    return (count > 0 && static_cast<std::size_t>(row) >= count) || rank_of_piece_[cut.piece_of(row)] < 0;
  });
  return found == rows.end() ? std::nullopt : std::optional(*found);
}

int Shard::slots(PieceId piece) const {
  const ParameterSpec& spec = layout_.parameter(layout_.piece(piece));
  return spec.any_id ? 0 : 1 + moments_of(spec);
}

Matrix Shard::values(PieceId piece, int slot) {
  const Piece& cut = layout_.piece(piece);
  if (const auto& table = tables_[cut.parameter])
    return table->slots[slot].view().row_range({first_row_[piece], cut.rows});
  return {dense_[slot].view().row(first_row_[piece]), cut.rows, cut.cols};
}

Payload Shard::lend(PieceId piece) { return payload_in(dense_[kWeightSlot], values(piece, kWeightSlot)); }

Range Shard::blocks(PieceId piece) const {
  return {first_row_[piece], divide_up(layout_.piece(piece).size(), kBlockFloats)};
}

Matrix Shard::dense_sum() { return dense_sum_.resize(trained_blocks_, kBlockFloats); }

Ids Shard::local_rows(ParameterId table, Ids ids) {
  if (local_rows_.size() < ids.size()) local_rows_.resize(2 * ids.size());
  const TableCut cut = layout_.cut_of(table);
  const Index* const first_rows = &first_row_[cut.first_piece];
  Index* row = local_rows_.data();
  for (const Index id : ids) {
    const auto [place, piece] = cut.pieces.divide(id);
    *row++ = first_rows[piece] + static_cast<Index>(place);
  }
  return Ids(local_rows_).first(ids.size());
}

void Shard::gather(ParameterId table, Ids ids, Matrix out, bool known_only, int slot) {
  if (ids.empty()) return;
  if (slot != kWeightSlot) device_.zero(out);
  if (IdTable* const by_id = id_table(table)) return by_id->gather(ids, known_only, out, slot);
  if (slot >= std::ssize(tables_[table]->slots)) return;
  const Matrix rows = tables_[table]->slots[slot].view();
  device_.gather_rows(rows, local_rows(table, ids), out.col_range({0, rows.cols}));
}

void Shard::scatter(ParameterId table, Ids ids, ConstMatrix values, int slot) {
  if (IdTable* const by_id = id_table(table)) return by_id->scatter(ids, values, slot);
  if (ids.empty() || slot >= std::ssize(tables_[table]->slots)) return;
  const Matrix rows = tables_[table]->slots[slot].view();
  device_.scatter_rows(values.col_range({0, rows.cols}), local_rows(table, ids), rows, Write::kAssign);
}

void Shard::prepare_for_dense_edits() {
  if (before_update_) before_update_();
  dense_[kWeightSlot].unshare();
}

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
  const Matrix dense = dense_sum();
  Index rows = dense.rows;
  for (ParameterId id = 0; id < layout_.parameter_count(); ++id) {
    if (!tables_[id] || !layout_.parameter(id).trained()) continue;
    Table& table = *tables_[id];
    table.sum.merge();
    // A plain sum is no gradient.
    table.squares = {rows, layout_.parameter(id).is_plain_sum() ? 0 : table.sum.values().rows};
    rows = table.squares.end();
  }
  row_squares_.grow_for(rows);
  float* const squares = row_squares_.resize(rows, 1).data;
  if (!std::exchange(dense_squared_, false)) device_.square_rows(dense, squares);
  for (const auto& table : tables_) {
    if (table && table->squares.count > 0)
      device_.square_rows(table->sum.values(), squares + table->squares.first);
  }
}

ExactSum Shard::total_of_squares() const {
  ExactSum total;
  for (const PieceId piece : pieces_) {
    const ParameterSpec& spec = layout_.parameter(layout_.piece(piece));
    if (spec.by_rows() || spec.frozen || spec.is_plain_sum() || left_out_.contains(piece)) continue;
    total.add(std::span(host_squares_).subspan(blocks(piece).first, blocks(piece).count));
  }
  total.add(std::span(host_squares_).subspan(trained_blocks_));
  return total;
}

ExactSum Shard::finish_sums() {
  square_sums();
  row_squares_.download(host_squares_);
  device_.wait();
  return total_of_squares();
}

ExactSum Shard::finish_and_apply(const UpdateRule& rule, Clipping clipping) {
  square_sums();
  const Index download = row_squares_.begin_download(host_squares_);
  float* const scale = decided_scale_.resize(1, 1).data;
  device_.clipping_scale({row_squares_.data(), 1, row_squares_.rows()}, clipping, scale);
  begin_update(rule, scale);
  update_blocks(update_left());
  device_.finish_download(download);
  return total_of_squares();
}

Update Shard::update_of(const UpdateRule& rule, ConstMatrix gradient, Ids rows, Slots& slots,
                        Range part) const {
  const auto slot = [&](std::size_t index) {
    return index < slots.size() ? slots[index].view().row_range(part) : Matrix{};
  };
  return {rule, gradient, rows, slot(0), slot(1), slot(2), scale_};
}

void Shard::prepare_own_rules(const Apply& apply, const Optimizer& optimizer) {
  last_step_ = std::max(last_step_, apply.step);  // With staleness, the slices are at different steps.
  const auto& specs = layout_.model_info().parameters;
  const auto has_rule = [](const ParameterSpec& spec) { return spec.rule.has_value(); };
  std::ranges::fill(skipped_, Skipped{});
  own_rules_.clear();
  if (apply.skipped.empty() && apply.groups.empty() && std::ranges::none_of(specs, has_rule)) return;
  std::copy_n(apply.skipped.begin(), std::min(apply.skipped.size(), skipped_.size()), skipped_.begin());
  const auto rule = [&](ParameterId id, const Optimizer& own, double rate) {
    return own.rule(std::max<Index>(1, apply.update - skipped_[id].updates), rate,
                    specs[id].is_plain_sum() ? apply.unclipped_scale : apply.scale);
  };
  for (ParameterId id = 0; id < layout_.parameter_count(); ++id) {
    const OwnRule own = specs[id].rule.value_or(OwnRule{optimizer});
    own_rules_.push_back(rule(id, own.optimizer, apply.rate * own.rate_factor));
  }
  for (const auto& [parameters, own, rate] : apply.groups) {
    for (const ParameterId id : parameters) {
      if (id < 0 || id >= layout_.parameter_count() || own.kind != own_rules_[id].kind ||
          own.moments() > moments_of(specs[id]))
        throw Error("a parameter group does not fit parameter {}", id);
      own_rules_[id] = rule(id, own, rate);
    }
  }
}

void Shard::update_dense(Range part) {
  while (part.count > 0) {
    const auto piece = parameter_before_.upper_bound(part.first);
    const bool alike = own_rules_.empty();
    const Range run = alike ? part : chunk(part.end(), part.first, piece->first - part.first);
    device_.update(
        update_of(alike ? rule_ : rule_of(piece->second), dense_sum().row_range(run), {}, dense_, run));
    part = {run.end(), part.end() - run.end()};
  }
}

void Shard::apply(const UpdateRule& rule) {
  begin_update(rule);
  update_blocks(update_left());
}

void Shard::update_blocks(Index count) {
  Index next = unupdated_.first;
  const Index end = chunk(unupdated_.end(), next, count).end();
  const auto update_up_to = [&](Index block) { update_dense({next, std::min(block, end) - next}); };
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
    auto& [slots, sum, by_id, squares] = *tables_[id];
    if (by_id) {
      by_id->apply(sum, rule_of(id), steps_of(id));
    } else if (layout_.parameter(id).trained()) {
      device_.update(update_of(rule_of(id), sum.values(), local_rows(id, sum.ids()), slots,
                               {0, slots[kWeightSlot].rows()}));
    } else {
      device_.scatter_rows(sum.values(), local_rows(id, sum.ids()), slots[kWeightSlot].view(),
                           Write::kAssign);
    }
    sum.clear();
  }
}

}  // namespace congru
