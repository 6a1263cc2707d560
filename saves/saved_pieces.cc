#include "saves/saved_pieces.h"

#include <algorithm>
#include <numeric>

#include "ops/row_index.h"
#include "saves/old_formats.h"

namespace congru {
namespace {

bool is_of_table(const ShardReader& file, const std::string& tensor) {
  const std::string parameter = tensor.substr(0, tensor.rfind('/', tensor.rfind('/') - 1));
  return file.find(tensor_name(parameter, kDigestField, 0)) != nullptr;
}

const SafetensorsReader::Entry& required(const ShardReader& file, const std::string& name,
                                         const Shape& shape) {
  const SafetensorsReader::Entry* const entry = file.find(name);
  if (entry == nullptr || entry->shape != shape)
    throw Error("the checkpoint belongs to a different model: it has no tensor {} of shape {}", name,
                fmt::join(shape, " x "));
  return *entry;
}

}  // namespace

SavedPieces::SavedPieces(const Layout& layout, const SavedFiles& files, std::span<const ParameterId> misfits)
    : layout_(layout) {
  const auto file_system = file_system_of(files.empty() ? "" : files.front().at(0));
  for (const std::vector<std::string>& paths : files) {
    std::vector<ShardReader>& chain = chains_.emplace_back();
    for (const std::string& path : paths) {
      if (chain.size() > 1) chain.back().close();
      chain.emplace_back(file_system, path);
    }
    // Dense pieces may have moved to other shards since the chain began.
    for (const auto& [name, entry] : chain.front().tensors()) {
      if (is_of_table(chain.front(), name)) tensors_[name] = {&chain.front(), &entry};
    }
    for (const auto& [name, entry] : chain.back().tensors()) {
      if (!is_of_table(chain.back(), name)) tensors_[without_compiler_prefix(name)] = {&chain.back(), &entry};
    }
  }
  for (const ParameterSpec& spec : layout.model_info().parameters) cuts_.push_back(cut_of(spec));
  for (const ParameterId id : misfits) cuts_.at(id) = {};
}

// A dense parameter's pieces have one row each. Where a table's do too, both ways to read it agree.
SavedPieces::Cut SavedPieces::cut_of(const ParameterSpec& spec) const {
  const std::string_view field = spec.any_id ? kRowFields.ids : kSlotFields[kWeightSlot];
  Cut cut;
  bool has_its_width = true;
  for (Tensor tensor; (tensor = find(spec, field, cut.pieces)).file != nullptr; ++cut.pieces) {
    const Shape& shape = tensor.entry->shape;
    const bool sound = shape.size() == 2 && shape[1] > 0;
    if (sound) cut.rows += shape[0];
    has_its_width &= sound && shape[1] == spec.cols();
    cut.starts.push_back(cut.starts.back() + (sound ? shape[1] : 0));
  }
  cut.by_rows = has_its_width || cut.rows != cut.pieces || cut.starts.back() % spec.cols() != 0;
  if (!cut.by_rows) cut.rows = cut.starts.back() / spec.cols();
  if (!spec.by_rows() && cut.starts.back() == spec.size() && cut.rows == cut.pieces) cut.by_rows = false;
  return cut;
}

TableCut SavedPieces::saved_cut(ParameterId table) const {
  return {cuts_[table].rows, cuts_[table].pieces, !is_of_old_format()};
}

SavedPieces::Tensor SavedPieces::find(const ParameterSpec& spec, std::string_view field, Index piece) const {
  const auto found = tensors_.find(tensor_name(spec.name, field, piece));
  return found == tensors_.end() ? Tensor{} : found->second;
}

SavedPieces::Tensor SavedPieces::find(const ParameterSpec& spec, std::string_view field, Index piece,
                                      const Shape& shape) const {
  const Tensor tensor = find(spec, field, piece);
  if (tensor.file == nullptr || tensor.entry->shape != shape)
    throw Error("the checkpoint belongs to a different model: it has no tensor {} of shape {}",
                tensor_name(spec.name, field, piece), fmt::join(shape, " x "));
  return tensor;
}

void SavedPieces::check_shape(ParameterId parameter) const {
  const ParameterSpec& spec = layout_.parameter(parameter);
  const Index rows = rows_of(parameter);
  if (spec.by_rows() ? rows > spec.rows() : rows != spec.rows())
    throw Error(
        "the checkpoint belongs to a different model: its parameter {} does not have the shape {} x {}",
        spec.name, spec.rows(), spec.cols());
}

void SavedPieces::read(ParameterId parameter, int slot, Index first, std::span<float> values) const {
  check_shape(parameter);
  const ParameterSpec& spec = layout_.parameter(parameter);
  if (first + std::ssize(values) > rows_of(parameter) * spec.slot_cols(slot))
    throw Error("the checkpoint belongs to a different model: its parameter {} has only {} rows", spec.name,
                rows_of(parameter));
  cuts_[parameter].by_rows ? read_table(parameter, slot, first, values)
                           : read_dense(parameter, slot, first, values);
}

void SavedPieces::read_dense(ParameterId parameter, int slot, Index first, std::span<float> values) const {
  const std::vector<Index>& starts = cuts_[parameter].starts;
  while (!values.empty()) {
    const Index part = std::ranges::upper_bound(starts, first) - starts.begin() - 1;
    const Range run = chunk(starts[part + 1], first, std::ssize(values));
    find(layout_.parameter(parameter), kSlotFields.at(slot), part, {1, starts[part + 1] - starts[part]})
        .read(first - starts[part], values.first(run.count));
    first = run.end();
    values = values.subspan(run.count);
  }
}

// Reads the same places of every piece, and deals the rows back into the order of their ids.
void SavedPieces::read_table(ParameterId parameter, int slot, Index first, std::span<float> values) const {
  const ParameterSpec& spec = layout_.parameter(parameter);
  const TableCut cut = saved_cut(parameter);
  const Index cols = spec.slot_cols(slot);
  const Index end = first + std::ssize(values);
  const Index first_place = first / cols / cut.pieces();
  const Index places = divide_up(end, cols * cut.pieces()) - first_place;
  std::vector<float> rows;
  for (Index part = 0; part < cut.pieces(); ++part) {
    const Range own = chunk(cut.rows_in(part), first_place, places);
    if (own.count <= 0) continue;
    rows.resize(own.count * cols);
    find(spec, kSlotFields.at(slot), part, {cut.rows_in(part), cols}).read(own.first * cols, rows);
    for (Index at = 0; at < own.count; ++at) {
      const Index start = cut.id_at(part, own.first + at) * cols;
      const Index from = std::max(start, first);
      const Index count = std::min(start + cols, end) - from;
      if (count > 0) std::copy_n(&rows[at * cols + from - start], count, &values[from - first]);
    }
  }
}

RowsVisitor SavedPieces::only_of(ParameterId table, Ids parts, const RowsVisitor& visit) const {
  return [&cut = layout_.cut_of(table), parts, &visit](SavedRows& rows) {
    SavedRows own;
    own.slots.resize(rows.slots.size());
    for (Index at = 0; at < std::ssize(rows.ids); ++at) {
      if (!std::ranges::binary_search(parts, cut.part_of(rows.ids[at]))) continue;
      own.ids.push_back(rows.ids[at]);
      if (!rows.last_steps.empty()) own.last_steps.push_back(rows.last_steps[at]);
      for (std::size_t slot = 0; slot < own.slots.size(); ++slot)
        own.slots[slot].insert(own.slots[slot].end(), rows.slot(slot).row(at), rows.slot(slot).row(at + 1));
    }
    std::ranges::copy_if(rows.dropped, std::back_inserter(own.dropped),
                         [&](Index id) { return std::ranges::binary_search(parts, cut.part_of(id)); });
    visit(own);
  };
}

void SavedPieces::read_piece(ParameterId table, Index part, int slots, const RowsVisitor& visit) const {
  const ParameterSpec& spec = layout_.parameter(table);
  const TableCut cut = saved_cut(table);
  SavedRows rows;
  rows.slots.resize(slots);
  for (Index first = 0; first < cut.rows_in(part); first += rows_each_part(spec.cols())) {
    rows.ids.resize(chunk(cut.rows_in(part), first, rows_each_part(spec.cols())).count);
    for (Index at = 0; at < std::ssize(rows.ids); ++at) rows.ids[at] = cut.id_at(part, first + at);
    for (int slot = 0; slot < slots; ++slot) {
      const Index cols = spec.slot_cols(slot);
      rows.slots[slot].resize(rows.ids.size() * cols);
      find(spec, kSlotFields.at(slot), part, {cut.rows_in(part), cols}).read(first * cols, rows.slots[slot]);
    }
    visit(rows);
  }
}

std::vector<Index> SavedPieces::widths_of(ParameterId parameter, int slots) const {
  std::vector<Index> widths;
  for (int slot = 0; slot < slots; ++slot) widths.push_back(layout_.parameter(parameter).slot_cols(slot));
  return widths;
}

void SavedPieces::read_rows(ParameterId table, Ids parts, int slots, const RowsVisitor& visit) const {
  if (!layout_.parameter(table).any_id) read_whole_rows(table, parts, slots, visit);
  read_listed({table, parts, kRowFields, widths_of(table, slots)}, visit);
}

void SavedPieces::read_whole_rows(ParameterId table, Ids parts, int slots, const RowsVisitor& visit) const {
  const ParameterSpec& spec = layout_.parameter(table);
  const std::vector<Index> widths = widths_of(table, slots);
  check_shape(table);
  if (rows_of(table) == 0) return;
  if (cuts_[table].by_rows && saved_cut(table) == layout_.cut_of(table)) {
    for (const Index part : parts) read_piece(table, part, slots, visit);
    return;
  }
  const RowsVisitor visit_own = only_of(table, parts, visit);
  const Index each = 16 * rows_each_part(spec.cols());
  SavedRows rows;
  rows.slots.resize(slots);
  for (Index first = 0; first < rows_of(table); first += each) {
    rows.ids.resize(chunk(rows_of(table), first, each).count);
    std::iota(rows.ids.begin(), rows.ids.end(), first);
    for (int slot = 0; slot < slots; ++slot) {
      rows.slots[slot].resize(rows.ids.size() * widths[slot]);
      read(table, slot, first * widths[slot], rows.slots[slot]);
    }
    visit_own(rows);
  }
}

void SavedPieces::read_waiting(ParameterId table, Ids parts, const RowsVisitor& visit) const {
  read_listed({table, parts, kWaitingFields, {1}}, visit);
}

void SavedPieces::read_deltas(ParameterId parameter, int slots, const RowsVisitor& visit) const {
  read_listed({parameter, std::nullopt, kRowFields, widths_of(parameter, slots)}, visit);
}

void SavedPieces::read_listed(const Listed& listed, const ShardReader& file, Index part,
                              const RowsVisitor& visit) const {
  const ParameterSpec& spec = layout_.parameter(listed.table);
  const auto name = [&](std::string_view field) { return tensor_name(spec.name, field, part); };
  SavedRows rows;
  rows.slots.resize(listed.widths.size());
  if (const auto* dropped = file.find(name(listed.fields.dropped))) {
    rows.dropped.resize(element_count(dropped->shape));
    file.read(*dropped, 0, rows.dropped);
    visit(rows);
    rows.dropped.clear();
  }
  const auto* const ids = file.find(name(listed.fields.ids));
  const Index count = ids == nullptr ? 0 : element_count(ids->shape);
  const Index each = rows_each_part(listed.widths[0]);
  for (Index first = 0; first < count; first += each) {
    rows.ids.resize(chunk(count, first, each).count);
    file.read(*ids, first, rows.ids);
    if (spec.any_id) {
      rows.last_steps.resize(rows.ids.size());
      file.read(required(file, name(listed.fields.last_steps), {count}), first, rows.last_steps);
    } else if (!all_below(rows.ids, spec.rows())) {
      throw DamagedSave("{} has rows that {} lacks", file.path().filename().string(), spec.name);
    }
    for (std::size_t slot = 0; slot < listed.widths.size(); ++slot) {
      const Index cols = listed.widths[slot];
      rows.slots[slot].resize(rows.ids.size() * cols);
      file.read(required(file, name(listed.fields.values[slot]), {count, cols}), first * cols,
                rows.slots[slot]);
    }
    visit(rows);
  }
}

// A piece is in one chain, so the order of the chains does not matter.
void SavedPieces::read_listed(const Listed& listed, const RowsVisitor& visit) const {
  const ParameterSpec& spec = layout_.parameter(listed.table);
  const RowsVisitor visit_own = listed.parts ? only_of(listed.table, *listed.parts, visit) : visit;
  const Index pieces = cuts_[listed.table].pieces;
  const bool is_cut_alike =
      listed.parts && (spec.any_id ? pieces == layout_.cut_of(listed.table).pieces()
                                   : pieces > 0 && saved_cut(listed.table) == layout_.cut_of(listed.table));
  for (const std::vector<ShardReader>& chain : chains_) {
    for (const ShardReader& file : chain) {
      if (file.is_of_old_format() && spec.any_id)
        read_old_records(file, spec.name, listed.fields, listed.widths, visit_own);
      if (file.find(tensor_name(spec.name, kDigestField, 0)) == nullptr) continue;
      for (Index part = 0; part < pieces; ++part) {
        if (!is_cut_alike || std::ranges::binary_search(*listed.parts, part))
          read_listed(listed, file, part, is_cut_alike ? visit : visit_own);
      }
      if (&file != &chain.front()) file.close();
    }
  }
}

std::optional<SavedShard> SavedPieces::shard_with(const std::string& share) const {
  for (const std::vector<ShardReader>& chain : chains_) {
    const ShardReader& newest = chain.back();
    if (!newest.metadata().contains(kShareKey) || newest.metadata().at(kShareKey) != share) continue;
    SavedShard saved{newest.checksum(), std::ssize(chain) - 1};
    for (const ShardReader& file : chain) saved.bytes += file.size();
    for (const ParameterSpec& spec : layout_.model_info().parameters) {
      const auto* const entry = newest.find(tensor_name(spec.name, kDigestField, 0));
      if (entry == nullptr) continue;
      std::array<Index, 2> digest{};
      newest.read(*entry, 0, digest);
      saved.digests[without_compiler_prefix(spec.name)] = {static_cast<std::uint64_t>(digest[0]), digest[1]};
    }
    return saved;
  }
  return std::nullopt;
}

}  // namespace congru
