#include "saves/saved_step.h"

#include <algorithm>

#include "base/wording.h"
#include "ops/row_index.h"
#include "saves/old_formats.h"

namespace congru {
namespace {

constexpr Index kFloatsEachPart = 1 << 20;

}  // namespace

SavedStep::SavedStep(const Checkpoints& folder, Checkpoint checkpoint, const Options& options,
                     const SavedStep* earlier)
    : checkpoint_(std::move(checkpoint)),
      facts_(facts_of(checkpoint_)),
      is_of_old_format_(!checkpoint_.schema),
      schema_(checkpoint_.schema ? *checkpoint_.schema : options.old_schema(checkpoint_)),
      drops_pages_(options.drops_pages) {
  std::erase_if(schema_, [](const auto& entry) { return !entry.second.is_weight; });
  const MappedChains chains = open_files(folder, earlier);
  for (const auto& [name, parameter] : schema_)
    parameters_[name] = {&parameter,
                         (parameter.by_rows ? saved_table : saved_dense)(name, parameter, chains)};
  const Digests digests = digests_of_values();
  if (is_of_old_format_) {
    checkpoint_.digests = digests;
    checkpoint_.schema = schema_;
  }
  for (const auto& [name, parameter] : schema_) {
    if (digests.at(name) != checkpoint_.digests[name])
      throw DamagedSave("the values of {} do not match their digest", name);
    Parameter& own = parameters_.at(name);
    own.rows = parameter.kind == SavedParameter::kAnyId ? digests.at(name).rows : parameter.rows;
    for (const std::string& alias : parameter.form.aliases) parameters_.try_emplace(alias, own);
  }
}

MappedChains SavedStep::open_files(const Checkpoints& folder, const SavedStep* earlier) {
  MappedChains chains;
  for (const std::vector<ShardFile>& files : checkpoint_.shards) {
    chains.emplace_back();
    for (const ShardFile& file : files) {
      const std::string key = file.name + file.checksum;
      if (earlier != nullptr && earlier->files_.contains(key)) {
        files_[key] = earlier->files_.at(key);
      } else {
        const ShardReader reader(folder.file_system(), folder.path_of(file));
        if (reader.checksum() != file.checksum)
          throw DamagedSave("{} does not match its checksum", file.name);
        if (is_of_old_format_) continue;
        files_[key].file = std::make_shared<MappedShard>(reader);
      }
      chains.back().push_back(files_[key].file.get());
    }
  }
  if (!is_of_old_format_) return chains;
  files_[""].file = std::make_shared<MappedShard>(schema_, folder.files(checkpoint_));
  return {{files_[""].file.get()}};
}

Digests SavedStep::digests_of_values() {
  Index bytes_read = 0;
  const auto on_read = [&](Index bytes) {
    if ((bytes_read += bytes) < 4 * kFloatsEachPart * kFloatBytes) return;
    drop_pages();
    bytes_read = 0;
  };
  Digests digests;
  for (auto& [key, opened] : files_) {
    Digests& tables = opened.tables;
    for (const auto& [name, own] : parameters_) {
      if (own.parameter->by_rows && !tables.contains(name))
        tables[name] = own.values->digest_in(*opened.file, on_read);
      digests[name] += own.parameter->by_rows ? tables[name] : own.values->digest_in(*opened.file, on_read);
    }
  }
  return digests;
}

void SavedStep::drop_pages() const {
  if (!drops_pages_) return;
  for (const auto& [key, opened] : files_) opened.file->drop_pages();
}

std::vector<std::string> SavedStep::names() const {
  std::vector<std::string> names;
  for (const auto& [name, own] : parameters_) {
    if (!holds_low_bits(name)) names.push_back(name);
  }
  return names;
}

const SavedStep::Parameter& SavedStep::find(std::string_view name) const {
  const auto found = parameters_.find(name);
  if (found == parameters_.end())
    throw UsageError("the save has no parameter \"{}\"; it has {}", name, listed(names()));
  return found->second;
}

Shape SavedStep::shape(std::string_view name) const {
  const SavedParameter& own = parameter(name);
  return own.kind == SavedParameter::kAnyId ? Shape{rows(name), own.columns} : own.form.shape;
}

std::vector<Index> SavedStep::ids(std::string_view name) const {
  std::vector<Index> all;
  all.reserve(rows(name));
  each_id(name, [&](Ids some) { all.insert(all.end(), some.begin(), some.end()); });
  return all;
}

void SavedStep::pull(std::string_view name, std::optional<Ids> ids, std::span<float> out) const {
  const Parameter& own = find(name);
  const Matrix rows{out.data(), ids ? std::ssize(*ids) : own.rows, own.parameter->columns};
  if (rows.size() != std::ssize(out))
    throw UsageError("{} rows of \"{}\" have {} values, but there is room for {}", rows.rows, name,
                     rows.size(), out.size());
  if (!ids) {
    Index first = 0;
    return each_id(name, [&](Ids some) {
      own.values->gather(some, rows.row_range({first, std::ssize(some)}));
      first += std::ssize(some);
    });
  }
  if (own.parameter->kind != SavedParameter::kAnyId && !ids->empty() && !all_below(*ids, own.rows))
    throw UsageError("\"{}\" has the rows 0 to {}, and no row {}", name, own.rows - 1,
                     *std::ranges::find_if(*ids, [&](Index id) { return id < 0 || id >= own.rows; }));
  own.values->gather(*ids, rows);
}

void SavedStep::each_id(std::string_view name, const std::function<void(Ids)>& visit) const {
  values(name).each_id(divide_up(kFloatsEachPart, std::max<Index>(4, parameter(name).columns)), [&](Ids ids) {
    visit(ids);
    drop_pages();
  });
}

void SavedStep::each_part(std::string_view name, const std::function<void(ConstMatrix)>& visit) const {
  const Index cols = parameter(name).columns;
  std::vector<float> room;
  each_id(name, [&](Ids ids) {
    room.resize(ids.size() * cols);
    values(name).gather(ids, {room.data(), std::ssize(ids), cols});
    visit({room.data(), std::ssize(ids), cols});
  });
}

}  // namespace congru
