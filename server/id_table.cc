#include "server/id_table.h"

#include <algorithm>
#include <array>
#include <tuple>

#include "base/error.h"
#include "comm/messages/messages.h"
#include "ops/random.h"

namespace congru {
namespace {

// A saved record begins with its id and its last step, in parts of 16 bits, which floats hold exactly.
constexpr Index kIdFloats = 4;
constexpr Index kHeadFloats = kIdFloats + 2;

void put_number(std::uint64_t number, std::span<float> parts) {
  for (float& part : parts) part = static_cast<float>(std::exchange(number, number >> 16U) & 0xFFFFU);
}

std::uint64_t number_in(std::span<const float> parts) {
  std::uint64_t number = 0;
  for (std::size_t at = 0; at < parts.size(); ++at)
    number |= std::uint64_t{static_cast<std::uint16_t>(parts[at])} << 16 * at;
  return number;
}

}  // namespace

IdTable::IdTable(Device& device, const Layout& layout, ParameterId table, std::vector<Index> parts,
                 int moments, Index seed)
    : device_(device),
      layout_(layout),
      table_(table),
      spec_(layout.parameter(table)),
      limits_(spec_.any_id.value()),
      parts_(std::move(parts)),
      moments_(moments),
      draws_(spec_, seed),
      rows_(spec_.cols() + moments * spec_.moment_cols(), layout.pieces_of(table).count),
      counts_(1, layout.pieces_of(table).count),
      trained_gradient_(device) {
  expect(device.on_host(), "a table for any id to be on the CPU");
}

std::vector<Index> IdTable::ids() const {
  std::vector<Index> all;
  for (const Index part : parts_) {
    for (auto place = rows_.first_of(part); place != IdMap::kNowhere; place = rows_.after(place))
      all.push_back(rows_.id_at(place));
  }
  return all;
}

void IdTable::redraw(const Distribution& distribution, bool new_rows_only) {
  draws_.set_distribution(distribution);
  if (new_rows_only) return;
  for (const Index part : parts_) {
    for (auto place = rows_.first_of(part); place != IdMap::kNowhere; place = rows_.after(place))
      draw(rows_.id_at(place), rows_.records().row(place));
  }
}

Matrix IdTable::slot_of_records(int slot) const {
  if (slot == kWeightSlot) return rows_.records().col_range({0, spec_.cols()});
  if (slot > moments_) return {};
  return rows_.records().col_range({spec_.cols() + (slot - 1) * spec_.moment_cols(), spec_.moment_cols()});
}

void IdTable::gather(Ids ids, bool known_only, Matrix out, int slot) {
  const Matrix records = slot_of_records(slot);
  for (Index at = 0; at < out.rows; ++at) {
    if (at % IdMap::kIdsAtOnce == 0)
      rows_.find_all(ids.subspan(at, chunk(out.rows, at, IdMap::kIdsAtOnce).count), places_, out.cols);
    if (const IdMap::Place place = places_[at % IdMap::kIdsAtOnce]; place != IdMap::kNowhere) {
      std::copy_n(records.row(place), records.cols, out.row(at));
    } else if (known_only || limits_.min_count > 1 || slot != kWeightSlot) {
      std::fill_n(out.row(at), out.cols, 0.0F);
    } else {
      draw(ids[at], out.row(at));
    }
  }
}

void IdTable::scatter(Ids ids, ConstMatrix values, int slot) {
  const Matrix records = slot_of_records(slot);
  rows_.find_all(ids, places_);
  for (Index at = 0; at < values.rows; ++at) {
    if (places_[at] != IdMap::kNowhere) std::copy_n(values.row(at), records.cols, records.row(places_[at]));
  }
}

IdMap::Place IdTable::make_row(Index id, std::uint32_t now) {
  const IdMap::Place place = rows_.add(id, part_of(id), now);
  draw(id, rows_.records().row(place));
  return place;
}

// The gradient that admits an id was computed from zeros, and not from its starting values, so it is dropped.
void IdTable::count(Index id, Index slices, std::uint32_t now) {
  counts_.find_all({&id, 1}, count_place_);
  IdMap::Place place = count_place_.front();
  const Index total =
      slices + (place == IdMap::kNowhere ? 0 : static_cast<Index>(*counts_.records().row(place)));
  if (total >= limits_.min_count) {
    if (place != IdMap::kNowhere) counts_.remove(place, part_of(id));
    make_row(id, now);
    return;
  }
  if (place == IdMap::kNowhere) place = counts_.add(id, part_of(id), now);
  counts_.use(place, part_of(id), now);
  *counts_.records().row(place) = static_cast<float>(total);
}

// The ids ascend, so each list stays in the order of steps, and then of ids.
void IdTable::apply(const RowSparse& sum, const UpdateRule& rule, Index step) {
  const std::uint32_t now = low_word(step);
  for (Index first = 0; first < sum.values().rows; first += IdMap::kIdsAtOnce)
    train(sum, chunk(sum.values().rows, first, IdMap::kIdsAtOnce), rule, now);
  const Index before = rows_.size();
  drop_oldest(rows_, now);
  evictions_ += before - rows_.size();
  drop_oldest(counts_, now);
}

void IdTable::train(const RowSparse& sum, Range part, const UpdateRule& rule, std::uint32_t now) {
  const Ids ids = sum.ids().subspan(part.first, part.count);
  const bool drops_rows = limits_.max_rows > 0 || limits_.max_idle_steps > 0;
  rows_.find_all(ids, places_, rows_.records().cols);
  trained_entries_.clear();
  trained_places_.clear();
  for (Index at = 0; at < std::ssize(ids); ++at) {
    IdMap::Place place = places_[at];
    if (place == IdMap::kNowhere && limits_.min_count > 1) {
      count(ids[at], sum.counts().empty() ? 1 : sum.counts()[part.first + at], now);
      continue;
    }
    if (place == IdMap::kNowhere) {
      place = make_row(ids[at], now);
    } else if (drops_rows) {
      rows_.use(place, part_of(ids[at]), now);
    } else {
      rows_.set_last_use(place, now);
    }
    trained_entries_.push_back(at);
    trained_places_.push_back(place);
  }

  ConstMatrix gradient = sum.values().row_range(part);
  if (trained_entries_.size() < ids.size()) {
    trained_gradient_.grow_for(gradient.size());
    device_.gather_rows(gradient, trained_entries_,
                        trained_gradient_.resize(std::ssize(trained_entries_), gradient.cols));
    gradient = trained_gradient_.view();
  }
  if (!trained_places_.empty())
    device_.update(
        {rule, gradient, trained_places_, slot_of_records(0), slot_of_records(1), slot_of_records(2)});
}

void IdTable::drop_oldest(IdMap& map, std::uint32_t now) const {
  for (const Index part : parts_) {
    const Index most = limits_.max_rows == 0
                           ? map.size()
                           : share(limits_.max_rows, layout_.pieces_of(table_).count, part).count;
    const auto is_idle = [&](IdMap::Place place) {
      return limits_.max_idle_steps > 0 &&
             static_cast<std::int32_t>(now - map.last_use(place)) > limits_.max_idle_steps;
    };
    while (map.list_size(part) > most || (map.list_size(part) > 0 && is_idle(map.first_of(part))))
      map.remove(map.first_of(part), part);
  }
}

// Each row that is given moves to the end of its list, so the others are left at the front.
void IdTable::replace_rows(Ids ids, ConstMatrix values, Index step, bool last) {
  for (Index at = 0; at < values.rows; ++at) {
    const Index part = part_of(ids[at]);
    rows_.find_all(ids.subspan(at, 1), places_);
    const bool is_new = places_.front() == IdMap::kNowhere;
    const IdMap::Place place = is_new ? rows_.add(ids[at], part, low_word(step)) : places_.front();
    rows_.use(place, part, low_word(step));
    std::copy_n(values.row(at), values.cols, rows_.records().row(place));
    ++replaced_[part];
  }
  if (!last) return;
  for (const Index part : parts_) {
    while (rows_.list_size(part) > replaced_[part]) rows_.remove(rows_.first_of(part), part);
  }
  replaced_.clear();
  counts_.clear();
}

std::vector<NamedShape> IdTable::saved_tensors() const {
  const auto tensor = [&](std::string_view kind, const IdMap& map) {
    return NamedShape{fmt::format("{}/{}/{}", spec_.name, kind, parts_.front()),
                      {map.size(), kHeadFloats + map.records().cols}};
  };
  return {tensor("rows", rows_), tensor("counts", counts_)};
}

void IdTable::save(const std::function<void(std::span<const float>)>& write) const {
  std::vector<float> values;
  for (const IdMap* map : {&rows_, &counts_}) {
    const Matrix records = map->records();
    for (const Index part : parts_) {
      for (auto place = map->first_of(part); place != IdMap::kNowhere; place = map->after(place)) {
        std::array<float, kHeadFloats> head{};
        put_number(map->id_at(place), std::span(head).first(kIdFloats));
        put_number(map->last_use(place), std::span(head).subspan(kIdFloats));
        values.insert(values.end(), head.begin(), head.end());
        values.insert(values.end(), records.row(place), records.row(place) + records.cols);
        if (std::ssize(values) < Layout::kDensePieceFloats) continue;
        write(values);
        values.clear();
      }
    }
  }
  write(values);
}

void IdTable::load(const SavedPieces& saved, bool with_state, const std::function<void()>& progressed) {
  load_map(saved, "rows", rows_, with_state ? rows_.records().cols : spec_.cols(), with_state, progressed);
  load_map(saved, "counts", counts_, 1, true, progressed);
}

void IdTable::load_map(const SavedPieces& saved, std::string_view kind, IdMap& map, Index floats, bool whole,
                       const std::function<void()>& progressed) const {
  const std::string prefix = without_compiler_prefix(fmt::format("{}/{}/", spec_.name, kind));
  std::vector<float> values;
  std::vector<std::tuple<std::uint32_t, IdMap::Place, Index>> loaded;  // The last step, the place and the id.
  for (const SafetensorsReader& file : saved.files()) {
    for (const auto& [name, entry] : file.tensors()) {
      const std::string today = without_compiler_prefix(name);
      if (!today.starts_with(prefix) || today.find('/', prefix.size()) != std::string::npos) continue;
      const Index cols = entry.shape.size() == 2 ? entry.shape[1] : 0;
      if (cols <= kHeadFloats || cols < kHeadFloats + floats || (whole && cols != kHeadFloats + floats))
        throw Error("the checkpoint belongs to a different model: its table {} does not have {} columns",
                    name, kHeadFloats + floats);
      for (Index first = 0; first < entry.shape[0]; first += rows_each_part(cols)) {
        values.resize(chunk(entry.shape[0], first, rows_each_part(cols)).count * cols);
        file.read(name, first * cols, values);
        for (std::span<const float> rest(values); !rest.empty(); rest = rest.subspan(cols)) {
          const auto id = static_cast<Index>(number_in(rest.first(kIdFloats)));
          if (!std::ranges::binary_search(parts_, part_of(id))) continue;
          const auto step =
              static_cast<std::uint32_t>(number_in(rest.subspan(kIdFloats, kHeadFloats - kIdFloats)));
          const IdMap::Place place = map.add(id, part_of(id), step);
          std::ranges::copy(rest.subspan(kHeadFloats, floats), map.records().row(place));
          loaded.emplace_back(step, place, id);
        }
        progressed();
      }
    }
  }
  std::ranges::sort(loaded, {},
                    [](const auto& record) { return std::pair(std::get<0>(record), std::get<2>(record)); });
  for (const auto& [step, place, id] : loaded) map.use(place, part_of(id), step);
}

}  // namespace congru
