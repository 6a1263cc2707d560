#include "saves/mapped_shard.h"

#include <algorithm>
#include <numeric>

#include "saves/saved_pieces.h"

namespace congru {
namespace {

constexpr Index kFloatsCopiedAtOnce = 1 << 20;

bool is_for_readers(std::string_view tensor) {
  const std::string_view start = tensor.substr(0, tensor.rfind('/'));
  const std::string_view field = start.substr(start.rfind('/') + 1);
  return field == kSlotFields[kWeightSlot] || field == kRowFields.ids || field == kRowFields.dropped;
}

}  // namespace

class MappedShard::Copy {
 public:
  explicit Copy(MappedShard& shard)
      : shard_(shard), file_(File::unnamed(std::filesystem::temp_directory_path())) {}

  void begin(const NamedShape& tensor) {
    shard_.tensors_[tensor.name] = {tensor.shape, file_.size(), tensor.type};
  }
  void write(const auto& values) { file_.write(std::as_bytes(std::span(values))); }
  void finish() { shard_.mapping_ = std::make_unique<MappedFile>(file_); }

  // They were saved in no order, so each pass over them takes the next ids that fit in memory.
  void add_table_for_any_id(const SavedPieces& saved, const Layout& layout, ParameterId table) {
    const ParameterSpec& spec = layout.parameter(table);
    std::vector<Index> parts(layout.pieces_of(table).count);
    std::iota(parts.begin(), parts.end(), 0);
    std::vector<Index> ids;
    saved.read_rows(table, parts, 1,
                    [&](const SavedRows& rows) { ids.insert(ids.end(), rows.ids.begin(), rows.ids.end()); });
    std::ranges::sort(ids);
    begin({tensor_name(spec.name, kRowFields.ids, 0), {std::ssize(ids)}, ElementType::kI64});
    write(ids);
    begin({tensor_name(spec.name, kSlotFields[kWeightSlot], 0), {std::ssize(ids), spec.cols()}});
    const Index each = divide_up(64 * kFloatsCopiedAtOnce, spec.cols());
    for (Index first = 0; first < std::ssize(ids); first += each) {
      const Ids own = Ids(ids).subspan(first, chunk(std::ssize(ids), first, each).count);
      std::vector<float> values(own.size() * spec.cols());
      saved.read_rows(table, parts, 1, [&](const SavedRows& rows) {
        for (Index at = 0; at < std::ssize(rows.ids); ++at) {
          if (const auto found = std::ranges::lower_bound(own, rows.ids[at]);
              found != own.end() && *found == rows.ids[at])
            std::copy_n(rows.slot(kWeightSlot).row(at), spec.cols(),
                        &values[(found - own.begin()) * spec.cols()]);
        }
      });
      write(values);
    }
  }

 private:
  MappedShard& shard_;
  File file_;
};

MappedShard::MappedShard(const ShardReader& file) {
  if (!is_url(file.path())) {
    tensors_ = file.tensors();
    mapping_ = std::make_unique<MappedFile>(File::open(file.path()));
    if (std::ssize(mapping_->bytes()) != file.size())
      throw DamagedSave("{} is cut short or altered", file.path().filename().string());
    return;
  }
  std::map<Index, NamedShape> by_offset;
  Copy copy(*this);
  for (const auto& [name, entry] : file.tensors()) {
    if (!is_for_readers(name)) continue;
    element_count(entry.shape) == 0 ? copy.begin({name, entry.shape, entry.type})
                                    : void(by_offset[entry.offset] = {name, entry.shape, entry.type});
  }
  std::vector<std::byte> bytes;
  for (const auto& [offset, tensor] : by_offset) {
    copy.begin(tensor);
    for (Index first = 0; first < element_count(tensor.shape); first += kFloatsCopiedAtOnce) {
      bytes.resize(chunk(element_count(tensor.shape), first, kFloatsCopiedAtOnce).count *
                   bytes_of(tensor.type));
      file.read(*file.find(tensor.name), tensor.type, first, bytes);
      copy.write(bytes);
    }
  }
  copy.finish();
}

MappedShard::MappedShard(const Schema& schema, const SavedFiles& files) {
  const ModelInfo model_info = model_info_of(schema);
  const Layout layout(model_info);
  const SavedPieces saved(layout, files);
  Copy copy(*this);
  std::vector<float> values;
  for (ParameterId id = 0; id < layout.parameter_count(); ++id) {
    const ParameterSpec& spec = layout.parameter(id);
    if (spec.any_id) {
      copy.add_table_for_any_id(saved, layout, id);
      continue;
    }
    copy.begin({tensor_name(spec.name, kSlotFields[kWeightSlot], 0),
                spec.by_rows() ? spec.shape : Shape{1, spec.size()}});
    for (Index first = 0; first < spec.size(); first += kFloatsCopiedAtOnce) {
      values.resize(chunk(spec.size(), first, kFloatsCopiedAtOnce).count);
      saved.read(id, kWeightSlot, first, values);
      copy.write(values);
    }
  }
  copy.finish();
}

const SafetensorsReader::Entry* MappedShard::find(const std::string& name, ElementType type,
                                                  std::size_t dimensions) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) return nullptr;
  const SafetensorsReader::Entry& entry = found->second;
  if (entry.type != type || entry.shape.size() != dimensions || entry.offset % kFloatBytes != 0)
    throw DamagedSave("its tensor {} has the wrong form", name);
  return &entry;
}

MappedRows MappedShard::weights(const std::string& parameter, Index piece, bool is_bf16) const {
  const auto* const entry = find(tensor_name(parameter, kSlotFields[kWeightSlot], piece),
                                 is_bf16 ? ElementType::kBf16 : ElementType::kF32, 2);
  if (entry == nullptr) return {};
  return {mapping_->bytes().data() + entry->offset, entry->shape[0], entry->shape[1], is_bf16};
}

MappedIds MappedShard::ids(const std::string& parameter, std::string_view field, Index piece) const {
  const auto* const entry = find(tensor_name(parameter, field, piece), ElementType::kI64, 1);
  return entry == nullptr ? MappedIds{}
                          : MappedIds{mapping_->bytes().data() + entry->offset, entry->shape[0]};
}

}  // namespace congru
