#include "server/stored_rows.h"

#include <numeric>

#include "job/table_cut.h"
#include "ops/bfloat16_rows.h"

namespace congru {
namespace {

// Up or down, with the chances that keep the mean. The random bits are SplitMix64's.
void round_at_random(std::uint64_t key, std::span<float> row, std::vector<std::uint16_t>& noise) {
  constexpr std::uint64_t kGamma = 0x9E3779B97F4A7C15U;
  constexpr std::uint32_t kExponent = 0x7F800000U;
  noise.resize(round_up(std::ssize(row), 4));
  for (std::size_t at = 0; at < noise.size(); at += 4) {
    const std::uint64_t bits = hash_of_id(static_cast<Index>(key += kGamma));
    std::memcpy(&noise[at], &bits, sizeof bits);
  }
  for (std::size_t at = 0; at < row.size(); ++at) {
    const auto bits = std::bit_cast<std::uint32_t>(row[at]);
    row[at] = std::bit_cast<float>((bits & kExponent) == kExponent ? bits : (bits + noise[at]) & 0xFFFF0000U);
  }
}

}  // namespace

StoredRows::StoredRows(Device& device, RowForm form, InMemory in_memory, RowCache* cache, std::uint64_t key)
    : device_(device), form_(std::move(form)), in_memory_(std::move(in_memory)), cache_(cache), key_(key) {
  expect(device.on_host() || (!form_.is_bf16 && cache == nullptr),
         "rows in bfloat16 or on disk to be on the CPU");
  // So many stay in the processor's cache while they are unpacked.
  in_order_.resize(form_.is_bf16 ? divide_up(1 << 14, form_.all_floats()) : 0);
  std::iota(in_order_.begin(), in_order_.end(), 0);
}

Matrix StoredRows::words_of(int slot) const {
  if (slot >= form_.slots()) return {};
  return cache_ != nullptr ? cache_->frames().col_range(form_.words[slot]) : in_memory_(slot);
}

template <class Work>
void StoredRows::visit(Ids places, RowCache::Use use, const Work& work) {
  const auto in_parts = [&](Range all, Ids rows) {
    const Index each = form_.is_bf16 ? std::ssize(in_order_) : all.count;
    for (Index first = 0; first < all.count; first += each) {
      const Index count = chunk(all.count, first, each).count;
      work(Range{all.first + first, count}, rows.subspan(first, count));
    }
  };
  cache_ != nullptr ? cache_->visit(places, use, in_parts) : in_parts({0, std::ssize(places)}, places);
}

void StoredRows::reserve(Index places) {
  if (cache_ != nullptr && !cache_->reserve(places))
    throw Error(
        "the disk of cluster.spill_folder has no room for a table's {} rows; free some, set another folder, "
        "or add servers on other hosts",
        places);
}

void StoredRows::clear(Ids places) {
  if (cache_ != nullptr) cache_->visit(places, RowCache::Use::kCreate, [](Range /*part*/, Ids /*frames*/) {});
}

void StoredRows::read(Ids rows, int slot, Matrix out) {
  if (!is_packed(slot)) return device_.gather_rows(words_of(slot), rows, out);
  const Matrix packed = packed_.room_for(out.rows, form_.words[slot].count);
  device_.gather_rows(words_of(slot), rows, packed);
  for (Index at = 0; at < out.rows; ++at) unpack_bfloat16(packed.row(at), std::span(out.row(at), out.cols));
}

void StoredRows::write(Ids rows, int slot, ConstMatrix values) {
  if (!is_packed(slot)) return device_.scatter_rows(values, rows, words_of(slot), Write::kAssign);
  const Matrix words = words_of(slot);
  for (Index at = 0; at < values.rows; ++at)
    pack_bfloat16(std::span(values.row(at), values.cols), words.row(rows[at]));
}

void StoredRows::gather(Ids places, int slot, Matrix out) {
  visit(places, RowCache::Use::kRead, [&](Range part, Ids rows) { read(rows, slot, out.row_range(part)); });
}

void StoredRows::scatter(Ids places, int slot, ConstMatrix values) {
  visit(places, RowCache::Use::kWrite,
        [&](Range part, Ids rows) { write(rows, slot, values.row_range(part)); });
}

void StoredRows::update(Ids places, Ids ids, const UpdateRule& rule, ConstMatrix gradient, const float* scale,
                        Index step) {
  std::vector<std::uint16_t> noise;
  visit(places, RowCache::Use::kUpdate, [&](Range part, Ids rows) {
    if (!form_.is_bf16)
      return device_.update(
          {rule, gradient.row_range(part), rows, words_of(0), words_of(1), words_of(2), scale});
    const Matrix all = unpacked_.room_for(part.count, form_.all_floats());
    const auto slot_of = [&](int slot) {
      return slot < form_.slots() ? all.col_range(form_.floats[slot]) : Matrix{};
    };
    for (int slot = 0; slot < form_.slots(); ++slot) read(rows, slot, slot_of(slot));
    device_.update({rule, gradient.row_range(part), Ids(in_order_).first(part.count), slot_of(0), slot_of(1),
                    slot_of(2), scale});
    const std::uint64_t of_step = hash_of_id(static_cast<Index>(key_ + hash_of_id(step)));
    for (Index at = 0; at < part.count && rule.kind != OptimizerKind::kAssign; ++at)
      round_at_random(hash_of_id(static_cast<Index>(of_step + hash_of_id(ids[part.first + at]))),
                      std::span(all.row(at), gradient.cols), noise);
    for (int slot = 0; slot < form_.slots(); ++slot) write(rows, slot, slot_of(slot));
  });
}

void StoredRows::peek(Ids places, Range cols, Matrix out) const {
  std::vector<float> packed;
  for (int slot = 0; slot < form_.slots(); ++slot) {
    const Range own = form_.floats[slot];
    if (own.first < cols.first || own.first >= cols.end()) continue;
    const Matrix floats = out.col_range({own.first - cols.first, own.count});
    if (is_packed(slot)) packed.resize(out.rows * form_.words[slot].count);
    const Matrix words = is_packed(slot) ? Matrix{packed.data(), out.rows, form_.words[slot].count} : floats;
    cache_ != nullptr ? cache_->peek(places, form_.words[slot], words)
                      : peek_rows(device_, in_memory_(slot), places, words);
    for (Index at = 0; is_packed(slot) && at < out.rows; ++at)
      unpack_bfloat16(words.row(at), std::span(floats.row(at), own.count));
  }
}

void StoredRows::wait_for_disk(Ids places) const {
  if (cache_ == nullptr) return;
  std::vector<Index> sorted(places.begin(), places.end());
  cache_->file().begin_reading(sorted);
  cache_->file().wait_for(sorted);
}

}  // namespace congru
