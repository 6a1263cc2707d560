#include "server/shard_files.h"

#include <algorithm>
#include <numeric>

#include "saves/old_formats.h"
#include "server/starting_weights.h"

namespace congru {
namespace {

int slots_to_load(const Shard& shard, ParameterId parameter, const Loading& loading) {
  return std::ranges::count(loading.without_state, parameter) > 0 ? 1 : shard.slots(parameter);
}

void load_dense(Shard& shard, PieceId id, const SavedPieces& saved, const UnsavedWeights& unsaved,
                const Loading& loading) {
  const Piece& piece = shard.layout().piece(id);
  const auto put = [&](int slot, std::span<const float> values) {
    shard.device().upload(std::as_bytes(values), shard.dense().values(id, slot).data);
    shard.note_progress();
  };
  if (loading.format < 3 && holds_low_bits(shard.layout().parameter(piece).name)) return;
  if (unsaved.dense.contains(id)) return put(kWeightSlot, unsaved.dense.at(id));
  std::vector<float> values(piece.size());
  for (int slot = 0; slot < slots_to_load(shard, piece.parameter, loading); ++slot) {
    saved.read(piece.parameter, slot, piece.first, values);
    put(slot, values);
  }
}

// For a parameter that was saved as a table.
void load_deltas(Shard& shard, ParameterId parameter, const SavedPieces& saved, const Loading& loading) {
  const Layout& layout = shard.layout();
  const Range pieces = layout.pieces_of(parameter);
  const Index cols = layout.parameter(parameter).cols();
  std::vector<PieceId> ids(pieces.count);
  std::iota(ids.begin(), ids.end(), pieces.first);
  saved.read_deltas(parameter, slots_to_load(shard, parameter, loading), [&](const SavedRows& rows) {
    for (Index at = 0; at < std::ssize(rows.ids); ++at) {
      const Range row{rows.ids[at] * cols, cols};
      const auto is_before = [&](PieceId id) {
        return layout.piece(id).first + layout.piece(id).cols <= row.first;
      };
      for (PieceId id = pieces.first + (std::ranges::partition_point(ids, is_before) - ids.begin());
           id < pieces.end() && layout.piece(id).first < row.end(); ++id) {
        const Piece& piece = layout.piece(id);
        const Index first = std::max(row.first, piece.first);
        const Index count = std::min(row.end(), piece.first + piece.cols) - first;
        for (int slot = 0; shard.holds(id) && slot < std::ssize(rows.slots); ++slot)
          shard.device().upload(std::as_bytes(std::span(rows.slot(slot).row(at) + first - row.first, count)),
                                shard.dense().values(id, slot).data + first - piece.first);
      }
    }
  });
}

void load_table(Shard& shard, ParameterId table, const SavedPieces& saved, const UnsavedWeights& unsaved,
                const Loading& loading) {
  const ParameterSpec& spec = shard.layout().parameter(table);
  const auto kept = unsaved.rows.find(table);
  if (kept == unsaved.rows.end() && saved.rows_of(table) < spec.rows())
    throw Error("the checkpoint belongs to a different model: its parameter {} has only {} rows", spec.name,
                saved.rows_of(table));
  if (std::ranges::count(loading.misfits, table) == 0)
    shard.rows(table).load(saved, slots_to_load(shard, table, loading), [&] { shard.note_progress(); });
  if (kept == unsaved.rows.end()) return;
  Dense room(shard.device());
  kept->second.each([&](const SavedRows& rows) {
    shard.scatter(table, rows.ids, room.on_device(rows.slot(kWeightSlot)), kWeightSlot);
  });
}

}  // namespace

KeptRows::KeptRows(const std::string& spill_folder)
    : file_(spill_folder.empty() ? nullptr : std::make_shared<File>(File::unnamed(spill_folder))) {}

void KeptRows::add(SavedRows rows) {
  if (rows.ids.empty()) return;
  if (!file_) return parts_.push_back(std::move(rows));
  file_->write(std::as_bytes(std::span(rows.ids)));
  file_->write(std::as_bytes(std::span(rows.slots.front())));
  sizes_.emplace_back(rows.ids.size(), rows.slots.front().size());
}

void KeptRows::each(const std::function<void(const SavedRows&)>& visit) const {
  std::ranges::for_each(parts_, visit);
  Index offset = 0;
  for (const auto& [ids, weights] : sizes_) {
    SavedRows rows{.ids = std::vector<Index>(ids), .slots = {std::vector<float>(weights)}};
    for (const std::span<std::byte> bytes :
         {std::as_writable_bytes(std::span(rows.ids)), std::as_writable_bytes(std::span(rows.slots.front()))})
      file_->read(std::exchange(offset, offset + std::ssize(bytes)), bytes);
    visit(rows);
  }
}

UnsavedWeights unsaved_weights(Shard& shard, const SavedFiles& files, const Loading& loading) {
  const Layout& layout = shard.layout();
  const SavedPieces saved(layout, files, loading.misfits);
  shard.finish_update();
  UnsavedWeights unsaved;
  Dense room(shard.device());
  for (const PieceId id : shard.dense().pieces()) {
    if (saved.rows_of(layout.piece(id).parameter) > 0) continue;
    shard.device().copy(shard.dense().values(id, kWeightSlot), room.room_for(1, layout.piece(id).size()),
                        Write::kAssign);
    unsaved.dense[id] = room.to_host();
  }
  for (const ParameterId table : shard.tables()) {
    const Index first = saved.rows_of(table);
    if (first >= layout.parameter(table).rows()) continue;
    KeptRows& parts =
        unsaved.rows.try_emplace(table, shard.all_tables().spill_folder_of(table)).first->second;
    shard.rows(table).each_id([&](Ids ids) {
      SavedRows rows;
      std::ranges::copy_if(ids, std::back_inserter(rows.ids), [&](Index id) { return id >= first; });
      shard.gather(table, rows.ids, room.room_for(std::ssize(rows.ids), layout.parameter(table).cols()));
      rows.slots = {room.to_host()};
      parts.add(std::move(rows));
      shard.note_progress();
    });
  }
  return unsaved;
}

void load_shard(Shard& shard, const SavedFiles& files, const UnsavedWeights& unsaved,
                const Loading& loading) {
  const SavedPieces saved(shard.layout(), files, loading.misfits);
  for (const PieceId piece : shard.dense().pieces()) load_dense(shard, piece, saved, unsaved, loading);
  for (ParameterId id = 0; id < shard.layout().parameter_count(); ++id) {
    if (!shard.layout().parameter(id).by_rows()) load_deltas(shard, id, saved, loading);
  }
  for (const ParameterId table : shard.tables()) load_table(shard, table, saved, unsaved, loading);
  // Format 2 has random values there, which congru.torch hid.
  if (loading.format < 3) zero_padding_rows(shard);
  if (std::optional<SavedShard> own = saved.shard_with(shard.share());
      own && loading.misfits.empty() && loading.without_state.empty())
    shard.set_parent(std::make_shared<SavedShard>(std::move(*own)));
}

}  // namespace congru
