#include "scheduler/program/store_record.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "saves/old_formats.h"
#include "scheduler/program/journal_record.h"

namespace congru {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kOncePrefix = "once-";

// A program's paths need not be UTF-8.
std::string text_of(const Json& record) {
  return record.dump(-1, ' ', false, Json::error_handler_t::replace);
}

void check_fit(const Path& folder, const Schema& declared, const Schema& saved, const Checkpoints::Warn& warn,
               StoreGrowth growth) {
  if (growth == StoreGrowth::kAnyChange) return;
  const auto in_words = [&](const std::string& name) {
    const auto of = [&](const Schema& schema) {
      return describe(schema.contains(name) ? Schema{{name, schema.at(name)}} : Schema{});
    };
    return difference(of(saved), folder.string(), of(declared), "this program").value();
  };
  for (const auto& [name, parameter] : saved) {
    if (fit_of(name, declared, saved) != Fit::kWhole)
      throw UsageError("{}; declare the parameters as they were saved, or `load` what fits with strict=False",
                       in_words(name));
  }
  const auto grown = std::ranges::find_if(declared, [&](const auto& entry) {
    return !saved.contains(entry.first) || saved.at(entry.first).rows < entry.second.rows;
  });
  if (grown == declared.end()) return;
  if (growth == StoreGrowth::kRefused)
    throw UsageError(
        "{}; declare the parameters as they were saved, or `load` this folder and give steps() a new folder",
        in_words(grown->first));
  warn(in_words(grown->first) +
       "; the parameters and rows that are not in the save keep their current values, but a table for any id "
       "is emptied");
}

// A parameter that gets no optimizer state has had no update.
void sort_parameters(const StoreContents& contents, const Schema& saved,
                     const nlohmann::json& skipped_by_name, SavedStore& store) {
  for (ParameterId id = 0; id < std::ssize(contents.names); ++id) {
    const std::string name = without_compiler_prefix(contents.names[id]);
    const auto counts = skipped_by_name.value(name, std::pair<Index, Index>{});
    const Fit fit = fit_of(name, contents.declared, saved);
    store.progress.skipped.push_back(
        {fit == Fit::kWhole ? counts.first : store.progress.updates, counts.second});
    if (fit == Fit::kWithoutState) store.loading.without_state.push_back(id);
    if (fit != Fit::kNone) continue;
    store.loading.misfits.push_back(id);
    store.misfits.missing.push_back(contents.names[id]);
  }
  store.loading.skipped = store.progress.skipped;
  for (const auto& [name, parameter] : saved) {
    if (fit_of(name, contents.declared, saved) == Fit::kNone) store.misfits.unexpected.push_back(name);
  }
}

SavedStore read_store(const Path& folder, const Checkpoint& checkpoint, const StoreContents& contents,
                      const Checkpoints::Warn& warn, StoreGrowth growth) {
  const auto record = Json::parse(checkpoint.job);
  const int format = record.at("format");
  if (format > kStoreFormat)
    throw UsageError("the store in {} has format {}, but this Congru reads up to {}; use a newer one",
                     folder.string(), format, kStoreFormat);
  const Schema saved =
      checkpoint.schema ? *checkpoint.schema : schema_from_words(record.at("declared"), contents.declared);
  check_fit(folder, contents.declared, saved, warn, growth);
  StoreProgress progress{.steps = record.at("steps"),
                         .updates = record.at("updates"),
                         .rate = record.at("rate"),
                         .slices = record.value("slices", Index{0}),
                         .seed = record.value("seed", Index{1}),
                         .run = record.value("run", checkpoint.shards.front().front().checksum),
                         .declared_seed = record.value("declared_seed", record.value("seed", Index{1})),
                         .rates = record.value("rates", Description{}),
                         .settings = record.value("settings", ""),
                         .journal = entries_in(record.value("journal", Json::array()))};
  if (record.contains("option_rate")) progress.option_rate = record.at("option_rate").get<double>();
  SavedStore store{.number = checkpoint.step,
                   .progress = std::move(progress),
                   .files = saves_in(folder).files(checkpoint),
                   .loading = {format},
                   .has_seed = record.contains("seed"),
                   .hold = checkpoint.hold};
  sort_parameters(contents, saved, record.value("skipped", Json::object()), store);
  return store;
}

}  // namespace

Checkpoints saves_in(const Path& folder, std::string record, Schema schema) {
  return Checkpoints(saves_folder(folder), std::move(record), kStoreFingerprint, std::move(schema));
}

void prepare_for_saves(const Path& folder) {
  std::error_code error;
  if (std::filesystem::is_regular_file(folder, error))
    throw UsageError("cannot save to {}: it is a file; name a folder", folder.string());
  const auto files = file_system_of(folder);
  try {
    files->make_folder(saves_folder(folder));
  } catch (const Error& failure) {
    throw UsageError("cannot save to {}: {}; name another folder", folder.string(), failure.what());
  }
}

std::shared_ptr<SavesLock> lock_saves(const Path& folder) {
  if (std::shared_ptr<SavesLock> lock = lock_for_saves(saves_folder(folder))) return lock;
  throw UsageError(
      "another program is training in {}, or saving to it; wait for it, stop it, or name another folder",
      folder.string());
}

Index newest_save_number(const Path& folder) { return saves_in(folder).newest_step().value_or(0); }

std::optional<TrainedSave> furthest_save(const Path& folder) {
  std::optional<TrainedSave> furthest;
  for (const auto& [number, checkpoint] : saves_in(folder).all()) {
    const auto record = Json::parse(checkpoint.job, nullptr, false);
    if (!record.contains("option_rate")) continue;
    const Index loops = std::max<Index>(1, count_loops(entries_in(record.value("journal", Json::array()))));
    if (!furthest || loops >= furthest->loops) furthest = {number, loops, record.value("run", "")};
  }
  return furthest;
}

SaveOrder next_store_save(const Path& folder, const StoreContents& contents, const StoreProgress& progress) {
  nlohmann::json record{{"format", kStoreFormat},
                        {"steps", progress.steps},
                        {"updates", progress.updates},
                        {"rate", progress.rate},
                        {"seed", progress.seed},
                        {"run", progress.run},
                        {"declared_seed", progress.declared_seed},
                        {"rates", progress.rates},
                        {"settings", progress.settings},
                        {"journal", json_of(progress.journal)}};
  for (std::size_t id = 0; id < progress.skipped.size(); ++id) {
    if (const auto [updates, steps] = progress.skipped[id]; updates != 0 || steps != 0)
      record["skipped"][without_compiler_prefix(contents.names[id])] = {updates, steps};
  }
  if (progress.is_early) record["early"] = true;
  if (progress.slices > 0) record["slices"] = progress.slices;
  if (progress.option_rate) record["option_rate"] = *progress.option_rate;
  return {saves_in(folder, text_of(record), contents.declared), {newest_save_number(folder) + 1}};
}

std::optional<SavedStore> store_to_resume(const Path& folder, const StoreContents& contents,
                                          const Checkpoints::Warn& warn, Check check) {
  const std::optional<Checkpoint> newest = saves_in(folder).newest_to_resume(warn, check);
  return newest ? std::optional(read_store(folder, *newest, contents, warn, StoreGrowth::kRefused))
                : std::nullopt;
}

SavedStore required_saved_store(const Path& folder, const StoreContents& contents,
                                const Checkpoints::Warn& warn, Check check, StoreGrowth growth) {
  std::vector<std::string> warnings;
  const std::optional<Checkpoint> newest =
      saves_in(folder).newest([&](const std::string& warning) { warnings.push_back(warning); }, check);
  if (!newest && warnings.empty())
    throw UsageError("{} holds no saved store; name a folder that `save` was given", folder.string());
  if (!newest)
    throw UsageError("{}; restore it from a copy", warnings.back().substr(0, warnings.back().rfind(';')));
  for (const std::string& warning : warnings) warn(warning);
  return read_store(folder, *newest, contents, warn, growth);
}

void write_once_beside(const Path& folder, Index number, OnceKey key, const Entry& entry) {
  const Checkpoints saves = saves_in(folder);
  saves.file_system()->write_atomically(
      saves.folder_of(number) / fmt::format("{}{}-{}.json", kOncePrefix, key.first, key.second),
      text_of({{"key", key}, {"journal", json_of({entry})}}) + "\n");
}

Onces onces_beside(const Path& folder, Index number) {
  Onces onces;
  const Checkpoints saves = saves_in(folder);
  for (const std::string& name : saves.file_system()->names_in(saves.folder_of(number))) {
    if (!name.starts_with(kOncePrefix) || !name.ends_with(".json")) continue;
    const Path path = saves.folder_of(number) / name;
    try {
      const auto record = Json::parse(saves.file_system()->read(path));
      onces[record.at("key")] = entries_in(record.at("journal")).at(0);
    } catch (const Json::exception&) {
      throw UsageError("{} is damaged; restore it, or delete it to have that once() run again",
                       path.string());
    }
  }
  return onces;
}

}  // namespace congru
