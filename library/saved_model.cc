#include "library/congru/saved_model.h"

#include "runtime/prediction/trained_model.h"
#include "saves/saved_folder.h"
#include "saves/top_rows.h"

namespace congru {

// It has one or the other.
struct SavedModel::State {
  std::unique_ptr<SavedFolder> folder;
  std::shared_ptr<const SavedStep> fixed;

  std::shared_ptr<const SavedStep> now() const { return folder ? folder->current() : fixed; }
};

SavedModel::SavedModel(const std::filesystem::path& folder, std::function<void(const std::string&)> on_remark)
    : SavedModel(std::make_unique<State>()) {
  state_->folder = std::make_unique<SavedFolder>(folder, options_for_saves(folder), std::move(on_remark));
}
SavedModel::SavedModel(std::unique_ptr<State> state) : state_(std::move(state)) {}
SavedModel::SavedModel(SavedModel&& other) noexcept = default;
SavedModel& SavedModel::operator=(SavedModel&& other) noexcept = default;
SavedModel::~SavedModel() = default;

bool SavedModel::refresh() { return state_->folder && state_->folder->move_to(state_->folder->newer()); }

SavedModel SavedModel::snapshot() const {
  return SavedModel(std::make_unique<State>(State{nullptr, state_->now()}));
}

std::int64_t SavedModel::step() const { return state_->now()->facts().step; }
std::string SavedModel::digest() const { return digest_of(state_->now()->checkpoint().digests); }
std::vector<std::string> SavedModel::names() const { return state_->now()->names(); }

SavedModel::Size SavedModel::size(std::string_view name) const {
  const auto now = state_->now();
  return {now->rows(name), now->parameter(name).columns};
}

std::vector<std::int64_t> SavedModel::ids(std::string_view name) const { return state_->now()->ids(name); }

std::vector<float> SavedModel::pull(std::string_view name) const {
  const auto now = state_->now();
  std::vector<float> values(now->rows(name) * now->parameter(name).columns);
  now->pull(name, std::nullopt, values);
  return values;
}

std::vector<float> SavedModel::pull(std::string_view name, std::span<const std::int64_t> ids) const {
  const auto now = state_->now();
  std::vector<float> values(ids.size() * now->parameter(name).columns);
  now->pull(name, ids, values);
  return values;
}

void SavedModel::pull(std::string_view name, std::span<const std::int64_t> ids, std::span<float> out) const {
  state_->now()->pull(name, ids, out);
}

SavedModel::Top SavedModel::top(std::string_view name, std::span<const float> queries, std::int64_t k,
                                int threads) const {
  TopRows top = top_rows(*state_->now(), name, queries, k, threads);
  return {top.count, std::move(top.ids), std::move(top.scores)};
}

}  // namespace congru
