#include "server/sorted_records.h"

#include <algorithm>

namespace congru {
namespace {

class Sorter {
 public:
  Sorter(FrozenRecords frozen, const TableCut& cut)
      : records(std::move(frozen)), cut_(cut), by_part_(cut.pieces()) {}

  Index places_to_scan() const {
    return records.changes ? std::ssize(records.changes->places()) : records.matrix->rows();
  }
  void scan(Range range) {
    places.clear();
    for (Index at = range.first; at < range.end(); ++at)
      places.push_back(records.changes ? records.changes->places()[at] : at);
    records.each_key(places, [&](IdMap::Key key, Index place) {
      std::vector<IdMap::Place>& runs = by_part_[cut_.part_of(key.id)];
      if (runs.empty() || runs.back() != place / records.run) runs.push_back(place / records.run);
    });
  }

  // Once all is scanned.
  void sort(Index part) {
    places.clear();
    for (const Index run : std::exchange(by_part_[part], {})) {
      for (Index at = 0; at < records.run; ++at) places.push_back(run * records.run + at);
    }
    std::vector<std::pair<IdMap::Key, IdMap::Place>> sorted;
    records.each_key(places, [&](IdMap::Key key, Index place) { sorted.emplace_back(key, place); });
    std::ranges::sort(sorted, {}, [](const auto& entry) { return entry.first.id; });
    for (auto* list : {&ids, &last_steps, &places}) list->clear();
    for (const auto& [key, place] : sorted) {
      ids.push_back(key.id);
      last_steps.push_back(key.last_use);
      places.push_back(place);
    }
  }

  const FrozenRecords records;
  // Of the piece that was sorted last.
  std::vector<Index> ids;
  std::vector<Index> last_steps;
  std::vector<Index> places;

 private:
  const TableCut& cut_;
  std::vector<std::vector<IdMap::Place>> by_part_;  // The numbers of its runs.
};

void add_dropped(Snapshot& snapshot, std::string name, const std::shared_ptr<const RowChanges>& changes,
                 Index part) {
  if (!changes || changes->dropped_in(part).empty()) return;
  const auto ids = std::make_shared<std::vector<Index>>();
  snapshot.add_task([=] { std::ranges::sort(*ids = changes->dropped_in(part)); });
  snapshot.add_numbers(std::move(name), std::ssize(changes->dropped_in(part)), ids);
}

void add_values(Snapshot& snapshot, const TableShare& share, const std::shared_ptr<Sorter>& sorter,
                Index part, Index count, Digest* digest) {
  const ParameterSpec& spec = share.spec();
  const std::vector<Range>& fields = sorter->records.fields;
  for (std::size_t at = 0; at < fields.size(); ++at) {
    Digest* const summed = at == kWeightSlot ? digest : nullptr;
    snapshot.add_floats(
        {tensor_name(spec.name, sorter->records.names.values[at], part),
         {count, fields[at].count},
         summed != nullptr ? share.weight_type() : ElementType::kF32},
        &spec,
        [sorter, cols = fields[at], is_last = at + 1 == fields.size(), summed](Range rows, float* out) {
          const Ids places = Ids(sorter->places).subspan(rows.first, rows.count);
          sorter->records.matrix->read(places, cols, out);
          if (is_last) sorter->records.matrix->release(places);
          if (summed != nullptr)
            summed->add_rows(Ids(sorter->ids).subspan(rows.first), {out, rows.count, cols.count});
        });
  }
}

}  // namespace

void add_sorted_records(Snapshot& snapshot, const TableShare& share, FrozenRecords records) {
  constexpr Index kScannedAtOnce = 1 << 16;
  const ParameterSpec& spec = share.spec();
  const auto sorter = std::make_shared<Sorter>(std::move(records), share.layout.cut_of(share.table));
  const auto& [names, matrix, fields, each_key, counts, changes, run] = sorter->records;
  Digest* const digest = names.ids == kRowFields.ids ? &snapshot.digest_of(spec) : nullptr;
  if (changes) matrix->release_all_but(changes->places());
  if (changes && digest != nullptr) *digest += changes->replaced();
  for (Index first = 0; first < sorter->places_to_scan(); first += kScannedAtOnce)
    snapshot.add_task(
        [sorter, range = chunk(sorter->places_to_scan(), first, kScannedAtOnce)] { sorter->scan(range); });
  for (const Index part : share.parts) {
    add_dropped(snapshot, tensor_name(spec.name, names.dropped, part), changes, part);
    const Index count = changes ? changes->rows_in(part) : counts[part];
    if (count > 0) snapshot.add_task([sorter, part] { sorter->sort(part); });
    // In a whole file even an empty piece has its ids, which tell a reader how many pieces there are.
    if (count > 0 || !changes)
      snapshot.add_numbers(tensor_name(spec.name, names.ids, part), count, {sorter, &sorter->ids});
    if (count == 0) continue;
    if (spec.any_id)
      snapshot.add_numbers(tensor_name(spec.name, names.last_steps, part), count,
                           {sorter, &sorter->last_steps});
    add_values(snapshot, share, sorter, part, count, digest);
  }
}

}  // namespace congru
