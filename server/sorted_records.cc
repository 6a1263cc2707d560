#include "server/sorted_records.h"

#include <algorithm>
#include <numeric>

namespace congru {
namespace {

class Sorter {
 public:
  Sorter(FrozenRows& records, const TableCut& cut) : records_(records), cut_(cut), by_part_(cut.pieces()) {}

  void scan(Range range) {
    places.resize(range.count);
    std::iota(places.begin(), places.end(), range.first);
    each_key([&](IdMap::Key key, Index place) { by_part_[cut_.part_of(key.id)].push_back(place); });
  }

  // Once all is scanned.
  void sort(Index part) {
    const std::vector<IdMap::Place> own = std::exchange(by_part_[part], {});
    places.assign(own.begin(), own.end());
    std::vector<std::pair<IdMap::Key, IdMap::Place>> sorted;
    each_key([&](IdMap::Key key, Index place) { sorted.emplace_back(key, place); });
    std::ranges::sort(sorted, {}, [](const auto& entry) { return entry.first.id; });
    for (auto* list : {&ids, &last_steps, &places}) list->clear();
    for (const auto& [key, place] : sorted) {
      ids.push_back(key.id);
      last_steps.push_back(key.last_use);
      places.push_back(place);
    }
  }

  // Of the piece that was sorted last.
  std::vector<Index> ids;
  std::vector<Index> last_steps;
  std::vector<Index> places;

 private:
  void each_key(const auto& visit) {
    std::vector<float> headers(places.size() * IdMap::kHeaderFloats);
    records_.read(places, {0, IdMap::kHeaderFloats}, headers.data());
    for (std::size_t at = 0; at < places.size(); ++at) {
      if (const auto key = IdMap::key_in(&headers[at * IdMap::kHeaderFloats])) visit(*key, places[at]);
    }
  }

  FrozenRows& records_;
  const TableCut& cut_;
  std::vector<std::vector<IdMap::Place>> by_part_;
};

}  // namespace

std::shared_ptr<FrozenRows> add_sorted_records(Snapshot& snapshot, const TableShare& share, const IdMap& map,
                                               const IdFields& fields, const std::vector<Index>& widths) {
  constexpr Index kScannedAtOnce = 1 << 16;
  const ParameterSpec& spec = share.layout.parameter(share.table);
  std::shared_ptr<FrozenRows> frozen = snapshot.freeze(share.device, [&map] { return map.with_headers(); });
  FrozenRows& records = *frozen;
  const auto sorter = std::make_shared<Sorter>(records, share.layout.cut_of(share.table));
  for (Index first = 0; first < records.rows(); first += kScannedAtOnce)
    snapshot.add_task(
        [sorter, range = chunk(records.rows(), first, kScannedAtOnce)] { sorter->scan(range); });
  for (const Index part : share.parts) {
    const Index count = map.list_size(part);
    if (count > 0) snapshot.add_task([sorter, part] { sorter->sort(part); });
    // Even an empty piece has its ids, which tell a reader how many pieces there are.
    snapshot.add_numbers(tensor_name(spec.name, fields.ids, part), count, {sorter, &sorter->ids});
    if (count == 0) continue;
    snapshot.add_numbers(tensor_name(spec.name, fields.last_steps, part), count,
                         {sorter, &sorter->last_steps});
    Range cols{IdMap::kHeaderFloats, 0};
    for (std::size_t field = 0; field < widths.size(); ++field) {
      cols = {cols.end(), widths[field]};
      snapshot.add_floats(
          {tensor_name(spec.name, fields.values[field], part), {count, cols.count}}, &spec,
          [&records, sorter, cols, is_last = field + 1 == widths.size()](Range rows, float* out) {
            const Ids places = Ids(sorter->places).subspan(rows.first, rows.count);
            records.read(places, cols, out);
            if (is_last) records.release(places);
          });
    }
  }
  return frozen;
}

}  // namespace congru
