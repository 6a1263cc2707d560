#include "scheduler/store/store_saves.h"

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace congru {
namespace {

constexpr int kFormat = 1;

// Apart from `checkpoints/`, so that saving into a run folder harms nothing.
Checkpoints saves_in(const Path& folder, std::string record) {
  return {folder / "saves", std::move(record), "store"};
}

std::string record_of(const Description& description, const StoreProgress& progress) {
  return nlohmann::json{{"format", kFormat},
                        {"declared", description},
                        {"steps", progress.steps},
                        {"updates", progress.updates},
                        {"rate", progress.rate}}
      .dump();
}

}  // namespace

StoreSave::StoreSave(const Path& folder, const Description& description, const StoreSteps& steps,
                     Index servers, Outbox& outbox)
    : checkpoints_(saves_in(folder, record_of(description, steps.progress()))),
      number_(checkpoints_.newest_step().value_or(0) + 1),
      drafts_(checkpoints_.begin(number_, servers)) {
  for (Index server = 0; server < servers; ++server)
    outbox.send(server_id(server), Save{steps.slowest_steps(), drafts_[server]});
}

StoreSave::~StoreSave() {
  if (!whole_) checkpoints_.abandon(number_);
}

bool StoreSave::record(Index server, const Saved& saved) {
  checksums_[server] = saved.checksum;
  if (checksums_.size() < drafts_.size()) return false;
  Checkpoint checkpoint{number_};
  for (const auto& entry : checksums_) checkpoint.checksums.push_back(entry.second);
  checkpoints_.finish(checkpoint, drafts_);
  whole_ = true;
  checkpoints_.keep_only({number_});
  return true;
}

SavedStore find_saved_store(const Path& folder, const Description& description) {
  const Checkpoints saves = saves_in(folder, "");
  std::string damage;
  const std::optional<Checkpoint> newest =
      saves.newest([&](const std::string& warning) { damage = warning.substr(0, warning.rfind(';')); });
  if (!newest && damage.empty())
    throw UsageError("{} holds no saved store; name a folder that `save` was given", folder.string());
  if (!newest) throw UsageError("{}; restore it from a copy", damage);
  const auto record = nlohmann::json::parse(newest->job);
  if (const int format = record.at("format"); format > kFormat)
    throw UsageError("the store in {} has format {}, but this Congru reads up to {}; use a newer one",
                     folder.string(), format, kFormat);
  if (const auto differs = difference(record.at("declared"), folder.string(), description, "this program"))
    throw UsageError("{}; declare what was saved", *differs);
  return {{record.at("steps"), record.at("updates"), record.at("rate")}, saves.files(*newest)};
}

}  // namespace congru
