#include "scheduler/program/store_record.h"

#include <unistd.h>

#include <cerrno>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace congru {
namespace {

// Apart from `checkpoints/`, so that saving into a run folder harms nothing.
Path saves_folder(const Path& folder) { return folder / "saves"; }

Checkpoints saves_in(const Path& folder, std::string record = "") {
  return {saves_folder(folder), std::move(record), "store"};
}

void check_fit(const Path& folder, const Description& declared, const Description& saved,
               const Checkpoints::Warn& warn, StoreGrowth growth) {
  if (growth == StoreGrowth::kAnyChange) return;
  if (const auto differs = difference(saved, folder.string(), before_growth(declared, saved), "this program"))
    throw UsageError("{}; declare the parameters as they were saved, or `load` what fits with strict=False",
                     *differs);
  const auto grown = difference(saved, folder.string(), declared, "this program");
  if (grown && growth == StoreGrowth::kRefused)
    throw UsageError(
        "{}; declare the parameters as they were saved, or `load` this folder and give steps() a new folder",
        *grown);
  if (grown) warn(*grown + "; the parameters and rows that are not in the save keep their current values");
}

// A parameter that gets no optimizer state has had no update.
void sort_parameters(const StoreContents& contents, const Description& saved,
                     const nlohmann::json& skipped_by_name, SavedStore& store) {
  for (ParameterId id = 0; id < std::ssize(contents.names); ++id) {
    const std::string& name = contents.names[id];
    const auto counts = skipped_by_name.value(without_compiler_prefix(name), std::pair<Index, Index>{});
    const Fit fit = fit_of(name, contents.declared, saved);
    store.progress.skipped.push_back(
        {fit == Fit::kWhole ? counts.first : store.progress.updates, counts.second});
    if (fit == Fit::kWithoutState) store.loading.without_state.push_back(id);
    if (fit != Fit::kNone) continue;
    store.loading.misfits.push_back(id);
    store.misfits.missing.push_back(name);
  }
  store.loading.skipped = store.progress.skipped;
  for (std::string& name : parameter_names(saved)) {
    if (fit_of(name, contents.declared, saved) == Fit::kNone)
      store.misfits.unexpected.push_back(std::move(name));
  }
}

}  // namespace

void prepare_for_saves(const Path& folder) {
  std::error_code error;
  if (std::filesystem::is_regular_file(folder, error))
    throw UsageError("cannot save to {}: it is a file; name a folder", folder.string());
  std::filesystem::create_directories(saves_folder(folder), error);
  if (!error && ::access(saves_folder(folder).c_str(), W_OK) != 0) error = {errno, std::generic_category()};
  if (error) throw UsageError("cannot save to {}: {}; name another folder", folder.string(), error.message());
}

File lock_saves(const Path& folder) {
  File file = File::append(saves_folder(folder) / ".lock");
  if (file.lock() == File::Lock::kHeldElsewhere)
    throw UsageError("another program is training in {}; wait for it, stop it, or name another folder",
                     folder.string());
  return file;
}

Index newest_save_number(const Path& folder) { return saves_in(folder).newest_step().value_or(0); }

SaveOrder next_store_save(const Path& folder, const StoreContents& contents, const StoreProgress& progress) {
  nlohmann::json record{{"format", kStoreFormat},  {"declared", contents.declared},
                        {"steps", progress.steps}, {"updates", progress.updates},
                        {"rate", progress.rate},   {"seed", progress.seed}};
  for (std::size_t id = 0; id < progress.skipped.size(); ++id) {
    if (const auto [updates, steps] = progress.skipped[id]; updates != 0 || steps != 0)
      record["skipped"][without_compiler_prefix(contents.names[id])] = {updates, steps};
  }
  if (progress.slices > 0) record["slices"] = progress.slices;
  if (progress.option_rate) record["option_rate"] = *progress.option_rate;
  return {saves_in(folder, record.dump()), {newest_save_number(folder) + 1}};
}

std::optional<SavedStore> newest_saved_store(const Path& folder, const StoreContents& contents,
                                             const Checkpoints::Warn& warn, StoreGrowth growth) {
  const Checkpoints saves = saves_in(folder);
  const std::optional<Checkpoint> newest = saves.newest(warn);
  if (!newest) return std::nullopt;
  const auto record = nlohmann::json::parse(newest->job);
  const int format = record.at("format");
  if (format > kStoreFormat)
    throw UsageError("the store in {} has format {}, but this Congru reads up to {}; use a newer one",
                     folder.string(), format, kStoreFormat);
  const Description saved = in_todays_words(record.at("declared"), format, contents.declared);
  check_fit(folder, contents.declared, saved, warn, growth);
  StoreProgress progress{record.at("steps"), record.at("updates"), record.at("rate"),
                         record.value("slices", Index{0})};
  if (record.contains("option_rate")) progress.option_rate = record.at("option_rate").get<double>();
  progress.seed = record.value("seed", Index{1});
  SavedStore store{newest->step, progress, saves.files(*newest), {format}};
  sort_parameters(contents, saved, record.value("skipped", nlohmann::json::object()), store);
  return store;
}

SavedStore required_saved_store(const Path& folder, const StoreContents& contents,
                                const Checkpoints::Warn& warn, StoreGrowth growth) {
  std::vector<std::string> warnings;
  std::optional<SavedStore> saved = newest_saved_store(
      folder, contents, [&](const std::string& warning) { warnings.push_back(warning); }, growth);
  if (!saved && warnings.empty())
    throw UsageError("{} holds no saved store; name a folder that `save` was given", folder.string());
  if (!saved)
    throw UsageError("{}; restore it from a copy", warnings.back().substr(0, warnings.back().rfind(';')));
  for (const std::string& warning : warnings) warn(warning);
  return std::move(*saved);
}

}  // namespace congru
