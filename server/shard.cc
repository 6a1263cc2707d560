#include "server/shard.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace congru {
namespace {

std::vector<int> slots_by_parameter(const Layout& layout, const Optimizer& rule) {
  std::vector<int> slots;
  for (const ParameterSpec& spec : layout.model_info().parameters)
    slots.push_back(1 + (spec.trained() ? spec.rule_or(rule).optimizer.moments() : 0));
  return slots;
}

std::vector<PieceId> dense_among(const Layout& layout, std::vector<PieceId> pieces) {
  std::erase_if(pieces, [&](PieceId id) { return layout.parameter(layout.piece(id)).by_rows(); });
  return pieces;
}

}  // namespace

Shard::Shard(Device& device, const Layout& layout, const std::vector<PieceId>& pieces, ShardOptions options)
    : device_(device),
      layout_(layout),
      options_(std::move(options)),
      pieces_(pieces),
      is_held_(layout.piece_count()),
      slots_(slots_by_parameter(layout, options_.rule)),
      rules_(layout.parameter_count()),
      skipped_(layout.parameter_count()),
      dense_(device, options_.for_messages != nullptr ? *options_.for_messages : device, layout,
             dense_among(layout, pieces), slots_) {
  for (const PieceId id : pieces) {
    is_held_[id] = true;
    const Piece& piece = layout.piece(id);
    constexpr Index kHeaderBytesEachTensor = 128;
    if (layout.parameter(piece).by_rows()) {
      header_bytes_ += (slots_[piece.parameter] + 2) * kHeaderBytesEachTensor;
    } else {
      dense_bytes_ += slots_[piece.parameter] * (piece.size() * kFloatBytes + kHeaderBytesEachTensor);
    }
  }
}

std::vector<TableShare> Shard::shares_of_tables() const {
  std::vector<TableShare> shares;
  for (const PieceId id : pieces_) {
    const Piece& piece = layout_.piece(id);
    if (!layout_.parameter(piece).by_rows()) continue;
    if (shares.empty() || shares.back().table != piece.parameter)
      shares.push_back({device_, layout_, piece.parameter, {}, slots_[piece.parameter], options_.seed});
    shares.back().parts.push_back(piece.part);
  }
  return shares;
}

void Shard::set_last_step(Index step, std::vector<Skipped> skipped) {
  last_step_ = step;
  skipped_ = std::move(skipped);
  skipped_.resize(layout_.parameter_count());
}

bool Shard::holds(PieceId piece) const {
  return piece >= 0 && piece < layout_.piece_count() && is_held_[piece];
}

std::vector<TableSize> Shard::table_sizes() const {
  std::vector<TableSize> sizes;
  for (const ParameterId id : tables()) {
    const RowStore& rows = tables_.rows(id);
    if (layout_.parameter(id).any_id) sizes.push_back({id, rows.size(), rows.evictions()});
  }
  return sizes;
}

bool Shard::may_hold(ParameterId table, Ids ids) const {
  return holds_table(table) &&
         (layout_.parameter(table).any_id || all_below(ids, layout_.parameter(table).rows()));
}

void Shard::gather(ParameterId table, Ids ids, Matrix out, bool known_only, int slot) {
  if (ids.empty()) return;
  if (slot != kWeightSlot) device_.zero(out);
  if (slot < slots_[table])
    rows(table).gather(ids, slot, known_only, out.col_range({0, layout_.parameter(table).slot_cols(slot)}));
}

void Shard::scatter(ParameterId table, Ids ids, ConstMatrix values, int slot) {
  if (ids.empty() || slot >= slots_[table]) return;
  rows(table).scatter(ids, slot, values.col_range({0, layout_.parameter(table).slot_cols(slot)}));
  if (rows_changed_) rows_changed_(table, ids);
}

std::string Shard::share() const {
  Checksum checksum;
  for (const PieceId id : pieces_) {
    const Piece& piece = layout_.piece(id);
    const ParameterSpec& spec = layout_.parameter(piece);
    if (!spec.by_rows()) continue;
    checksum.add(fmt::format("{} of {}, {} x {}, rule {} with {}{}\n", tensor_name(spec.name, "", piece.part),
                             layout_.pieces_of(piece.parameter).count, spec.rows(), spec.cols(),
                             static_cast<int>(spec.rule_or(options_.rule).optimizer.kind),
                             slots_[piece.parameter], spec.is_bf16 ? ", bf16" : ""));
  }
  return checksum.digest();
}

void Shard::set_parent(std::shared_ptr<const SavedShard> parent) {
  parent_ = tables().empty() ? nullptr : std::move(parent);
  for (const ParameterId id : tables()) rows(id).note_changes(parent_ != nullptr);
}

// A delta that would be over half of the whole is none.
SaveBytes Shard::save_bytes() const {
  Index whole = dense_bytes_ + header_bytes_;
  Index delta = whole;
  bool is_known = parent_ != nullptr;
  for (const ParameterId id : tables()) {
    const SaveBytes bytes = tables_.rows(id).save_bytes();
    whole += bytes.whole;
    delta += bytes.delta.value_or(0);
    is_known &= bytes.delta.has_value();
  }
  return {whole, is_known && 2 * delta <= whole ? std::optional(delta) : std::nullopt};
}

std::shared_ptr<Snapshot> Shard::snapshot(Path path, Index most_bytes, const Lineage& lineage) {
  const auto [whole, delta] = save_bytes();
  const bool as_delta = delta && lineage.is_next_parent && !lineage.parent.empty() &&
                        lineage.parent == parent_->checksum && parent_->deltas < kMostDeltas &&
                        parent_->bytes + *delta <= 2 * (whole - header_bytes_);
  auto snapshot = std::make_shared<Snapshot>(std::move(path), share(), as_delta ? *parent_ : SavedShard{},
                                             most_bytes, options_.progressed);
  // They come first, since every update changes them.
  dense_.add_to(*snapshot);
  for (const ParameterId id : tables()) {
    rows(id).add_to(*snapshot, as_delta);
    snapshot->add_digest(layout_.parameter(id));
  }
  if (lineage.is_next_parent) set_parent(snapshot->saved());
  if (!device_.on_host()) snapshot->detach();
  snapshot_ = snapshot;
  return snapshot;
}

void Shard::prepare_for_dense_edits() {
  const auto snapshot = snapshot_.lock();
  const auto lock = snapshot ? snapshot->wait_for_room([&] { return dense_.bytes_to_keep(); })
                             : std::unique_lock<std::mutex>();
  dense_.prepare_for_change();
}

void Shard::square(PieceId piece) {
  const Matrix sum = dense_.sum();
  const Range blocks = dense_.blocks(piece);
  device_.square_rows(sum.row_range(blocks), squares_.resize(sum.rows, 1).row(blocks.first));
  dense_squared_ = true;
}

void Shard::square_sums() {
  const Matrix dense = dense_.sum();
  // A plain sum is no gradient.
  const auto rows_to_square = [&](ParameterId id) {
    const ParameterSpec& spec = layout_.parameter(id);
    return spec.trained() && !spec.is_plain_sum() ? row_sum(id).values().rows : 0;
  };
  Index rows = dense.rows;
  for (const ParameterId id : tables()) {
    if (layout_.parameter(id).trained()) row_sum(id).merge();
    rows += rows_to_square(id);
  }
  squares_.grow_for(rows);
  float* next = squares_.resize(rows, 1).data;
  if (!std::exchange(dense_squared_, false)) device_.square_rows(dense, next);
  next += dense.rows;
  for (const ParameterId id : tables()) {
    if (rows_to_square(id) > 0) device_.square_rows(row_sum(id).values(), next);
    next += rows_to_square(id);
  }
}

ExactSum Shard::total_of_squares() {
  ExactSum total = dense_.total_of(host_squares_);
  total.add(std::span(host_squares_).subspan(dense_.sum().rows));
  return total;
}

ExactSum Shard::finish_sums() {
  square_sums();
  squares_.download(host_squares_);
  device_.wait();
  return total_of_squares();
}

ExactSum Shard::finish_and_apply(const Apply& order, Clipping clipping) {
  square_sums();
  const Index download = squares_.begin_download(host_squares_);
  float* const scale = decided_scale_.resize(1, 1).data;
  device_.clipping_scale({squares_.data(), 1, squares_.rows()}, clipping, scale);
  begin_update(order, scale);
  finish_update();
  device_.finish_download(download);
  return total_of_squares();
}

void Shard::choose_rules(const Apply& order) {
  last_step_ = std::max(last_step_, order.step);  // With staleness, the slices are at different steps.
  std::ranges::fill(skipped_, Skipped{});
  std::copy_n(order.skipped.begin(), std::min(order.skipped.size(), skipped_.size()), skipped_.begin());
  const auto rule = [&](ParameterId id, const Optimizer& own, double rate) {
    return own.rule(std::max<Index>(1, order.update - skipped_[id].updates), rate,
                    layout_.parameter(id).is_plain_sum() ? order.unclipped_scale : order.scale);
  };
  for (ParameterId id = 0; id < layout_.parameter_count(); ++id) {
    const OwnRule own = layout_.parameter(id).rule_or(options_.rule);
    rules_[id] = rule(id, own.optimizer, order.rate * own.rate_factor);
  }
  for (const auto& [parameters, own, rate] : order.groups) {
    for (const ParameterId id : parameters) {
      if (id < 0 || id >= layout_.parameter_count() || own.kind != rules_[id].kind ||
          own.moments() >= slots_[id])
        throw Error("a parameter group does not fit parameter {}", id);
      rules_[id] = rule(id, own, rate);
    }
  }
}

void Shard::begin_update(const Apply& order, const float* scale) {
  choose_rules(order);
  const auto bytes_needed = [&] {
    Index bytes = dense_.bytes_to_keep();
    for (const ParameterId id : tables())
      bytes += rows(id).bytes_to_keep(row_sum(id).values().rows, steps_of(id));
    return bytes;
  };
  const auto snapshot = snapshot_.lock();
  const auto lock = snapshot ? snapshot->wait_for_room(bytes_needed) : std::unique_lock<std::mutex>();
  dense_.begin_update(rules_, scale);
  for (const ParameterId id : tables()) {
    if (layout_.parameter(id).frozen) continue;
    const Ids changed = rows(id).apply(row_sum(id), rules_[id], scale, steps_of(id));
    if (rows_changed_) rows_changed_(id, changed);
    row_sum(id).clear();
  }
  // Noting changes takes time and memory, which no delta would repay now.
  if (parent_ && !save_bytes().delta) set_parent(nullptr);
}

}  // namespace congru
