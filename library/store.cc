#include "library/congru/store.h"

#include <algorithm>

#include "base/wording.h"
#include "library/store_state.h"
#include "runtime/rank_process.h"
#include "saves/file_system.h"

namespace congru {
namespace {

// As every host must name it.
std::string absolute_folder(const std::filesystem::path& folder) {
  require(!folder.empty(), "the folder's name is empty");
  try {
    return full_folder_name(folder);
  } catch (const UsageError& error) {
    throw StoreError(error.what());
  }
}

std::string checked_size(std::string bytes, Index most, const char* what, const char* fix) {
  require(std::ssize(bytes) <= most, "{} has {}, and may have {}; {}", what, in_units(std::ssize(bytes)),
          in_units(most), fix);
  return bytes;
}

StoreClient::Share checked_count(Index count) {
  require(count >= 0 && count <= Index{1} << 48, "a step's count is {}, but must be from 0 to 2^48", count);
  return {count};
}

}  // namespace

Store::Store(const StoreOptions& options) {
  try {
    state_ = std::make_unique<State>(options);
  } catch (const Error& error) {
    throw StoreError(error.what());
  }
}

Store::Store(Store&& other) noexcept = default;
Store& Store::operator=(Store&& other) noexcept = default;
Store::~Store() = default;

void Store::close() { state_->close(); }
void Store::fail(std::string_view reason) { state_->fail(std::string(reason)); }

std::uint32_t Store::seed() {
  Index seed = 0;
  state_->run([&](StoreClient& client) { seed = client.seed(); });
  return static_cast<std::uint32_t>(seed);
}

int Store::rank() const { return static_cast<int>(state_->connection().rank); }
int Store::workers() const { return static_cast<int>(state_->connection().setup.workers); }
std::vector<int> Store::gpus() const { return own_gpus(state_->connection().setup); }

void Store::set_stream(int gpu, void* stream) { state_->set_stream(gpu, stream); }

void Store::declare_dense(std::string_view name, std::int64_t rows, std::int64_t columns,
                          const Initial& initial) {
  state_->declare(name, {rows, columns}, Storage::kDense, initial);
}
void Store::declare_table(std::string_view name, std::int64_t rows, std::int64_t columns,
                          const Initial& initial) {
  state_->declare(name, {rows, columns}, Storage::kRows, initial);
}
void Store::declare_dense(std::string_view name, std::int64_t rows, std::int64_t columns) {
  declare_dense(name, rows, columns, {});
}
void Store::declare_table(std::string_view name, std::int64_t rows, std::int64_t columns) {
  declare_table(name, rows, columns, {});
}

void Store::declare_any_id_table(std::string_view name, std::int64_t columns, const AnyIdOptions& options) {
  state_->declare(name, {0, columns}, Storage::kRows, {options.bound}, checked_limits(name, options));
}
void Store::set_rule(std::string_view name, const ParameterRule& rule) { state_->set_rule(name, rule); }
void Store::set_storage(std::string_view name, RowStorage storage) { state_->set_storage(name, storage); }
void Store::set_form(std::string_view name, const std::vector<std::int64_t>& shape, std::string_view type,
                     const std::vector<std::string>& aliases) {
  state_->set_form(name, {shape, std::string(type), aliases});
}
void Store::draw_rows(std::string_view name, const RowDistribution& distribution) {
  state_->draw_rows(name, checked_distribution(name, distribution));
}
void Store::set_groups(const std::vector<RuleGroup>& groups) { state_->set_groups(groups); }
void Store::edit(std::string_view name, std::optional<Rows> rows, Values values, int state) {
  state_->edit(name, rows, values, state);
}

std::vector<std::int64_t> Store::updates(const std::vector<std::string>& names) {
  std::vector<Index> found = state_->ids_of(names);
  state_->run([&](StoreClient& client) {
    const std::vector<Index> all = client.count_updates().updates;
    for (Index& id : found) id = all.at(id);
  });
  return found;
}

std::vector<std::string> Store::changed(const std::vector<std::string>& names) {
  const std::vector<ParameterId> ids = state_->ids_of(names);
  std::vector<ParameterId> all;
  state_->run([&](StoreClient& client) { all = client.count_updates().changed; });
  std::vector<std::string> found;
  for (std::size_t at = 0; at < names.size(); ++at) {
    if (std::ranges::binary_search(all, ids[at])) found.push_back(names[at]);
  }
  return found;
}

void Store::set_updates(const std::vector<std::pair<std::string, std::int64_t>>& updates) {
  std::vector<Index> all;
  for (const auto& [name, count] : updates) {
    require(count >= 0 && count <= Index{1} << 48, "\"{}\" cannot have had {} updates", name, count);
    const ParameterId id = state_->ids_of({name}).front();
    all.resize(std::max(std::ssize(all), id + 1), -1);
    all[id] = count;
  }
  state_->run_at("", [&](StoreClient& client) { client.set_updates(all); });
}

void Store::pull(std::string_view name, Buffer out) { pull_all({{name, std::nullopt, out}}); }
void Store::pull(std::string_view name, Rows rows, Buffer out) { pull_all({{name, rows, out}}); }
void Store::pull_all(const std::vector<Wanted>& wanted) { state_->wait(state_->pull(wanted, true)); }
Store::Pending Store::pull_async(std::string_view name, Buffer out) {
  return Pending(state_->pull({{name, std::nullopt, out}}, false));
}
Store::Pending Store::pull_async(std::string_view name, Rows rows, Buffer out) {
  return Pending(state_->pull({{name, rows, out}}, false));
}
void Store::prefetch_all(const std::vector<Hint>& hints) { state_->prefetch(hints); }

std::int64_t Store::row_count(std::string_view name) { return state_->list(name, false).first; }
std::vector<std::int64_t> Store::ids(std::string_view name) { return state_->list(name, true).second; }

void Store::assign(std::string_view name, Values whole, const Place& place) {
  state_->assign(name, std::nullopt, whole, place);
}
void Store::assign(std::string_view name, Rows rows, Values values, const Place& place) {
  state_->assign(name, rows, values, place);
}

void Store::push(std::string_view name, Values whole) { push_all(name, {{whole, std::nullopt}}); }
void Store::push(std::string_view name, Rows rows, Values values) { push_all(name, {{values, rows}}); }
void Store::push_all(std::string_view name, const std::vector<Gradient>& gradients) {
  state_->wait(state_->push(name, gradients));
}
Store::Pending Store::push_async(std::string_view name, Values whole) {
  return Pending(state_->push(name, {{whole, std::nullopt}}));
}
Store::Pending Store::push_async(std::string_view name, Rows rows, Values values) {
  return Pending(state_->push(name, {{values, rows}}));
}
Store::Pending Store::push_all_async(std::string_view name, const std::vector<Gradient>& gradients) {
  return Pending(state_->push(name, gradients));
}

bool Store::send_ahead(std::string_view name, Values whole) { return state_->send_ahead(name, whole); }

void Store::step(std::int64_t count) { state_->step({}, checked_count(count)); }
Store::Pending Store::step_async(std::int64_t count) {
  return Pending(
      state_->enqueue([share = checked_count(count)](StoreClient& client) { client.step(share); }));
}

void Store::step_weighted(double weight) { push_and_step({}, weight); }

void Store::push_and_step(const std::vector<NamedGradient>& gradients, double weight) {
  require(weight >= 0 && weight < 1e38, "a step's weight is {}, but must be finite and not negative", weight);
  state_->step(gradients, {.weight = weight});
}

void Store::set_rate(double rate) {
  check_rate(rate);
  state_->run([rate](StoreClient& client) { client.set_rate(rate); });
}

std::int64_t Store::steps_done() {
  std::int64_t steps = 0;
  state_->run_promptly([&](StoreClient& client) { steps = client.steps_done(); });
  return steps;
}

bool Store::catching_up() {
  bool behind = false;
  state_->run_promptly([&](StoreClient& client) { behind = client.catching_up(); });
  return behind;
}

void Store::log(Figures figures) {
  state_->run_promptly([&](StoreClient& client) { client.log(std::move(figures)); });
}

void Store::set_settings(std::string_view text, bool is_own) {
  state_->run([&](StoreClient& client) { client.set_settings(std::string(text), is_own); });
}

std::string Store::settings() {
  std::string text;
  state_->run([&](StoreClient& client) { text = client.settings(); });
  return text;
}

void Store::barrier(const Place& place) {
  state_->run_at(place.words, [](StoreClient& client) { client.barrier(); });
}

std::string Store::once(const std::function<std::string()>& function, const Place& place) {
  return find_value(
      true, [] { return ""; }, [&](const auto& /*parts*/) { return Result{function()}; }, {}, place);
}

std::string Store::evaluate(const std::function<std::string()>& part,
                            const std::function<Result(std::vector<std::string>)>& reduce,
                            const DataFacts& data, const Place& place) {
  return find_value(false, part, reduce, data, place);
}

// The functions run on the caller's thread, so that they may use the store.
std::string Store::find_value(bool is_once, const std::function<std::string()>& part,
                              const std::function<Result(std::vector<std::string>)>& reduce,
                              const DataFacts& data, const Place& place) {
  constexpr Index kLargestValue = 64 << 20;
  constexpr Index kLargestParts = 1 << 30;
  Reply reply;
  bool has_begun = false;
  const auto give_up = [&](std::string reason) {
    if (has_begun) state_->give_up(reason.empty() ? "an exception" : std::move(reason));
  };
  try {
    state_->run_at(place.words, [&](StoreClient& client) {
      reply.value = client.ask_for_value(is_once ? Call::kOnce : Call::kEvaluate, data);
      has_begun = true;
    });
    if (reply.value) return std::move(*reply.value);
    std::string own = checked_size(part(), kLargestParts / workers(), "this rank's part of the results",
                                   "let the function return less, such as sums or a histogram");
    state_->run([&](StoreClient& client) { reply = client.give_part(std::move(own)); });
    if (reply.value) return std::move(*reply.value);
    Result result = reduce(std::move(reply.parts));
    own = checked_size(std::move(result.value), kLargestValue, "the value, which every checkpoint will hold,",
                       "write it to a file, and return the file's name");
    state_->run(
        [&](StoreClient& client) { own = client.give_value(std::move(own), std::move(result.figures)); });
    return own;
  } catch (const std::exception& error) {
    give_up(error.what());
    throw;
  } catch (...) {
    give_up("");
    throw;
  }
}

void Store::save(const std::filesystem::path& folder) {
  state_->run_at("", [path = absolute_folder(folder)](StoreClient& client) { client.save(path); });
}

NotLoaded Store::load(const std::filesystem::path& folder, bool strict, const Place& place) {
  Misfits misfits;
  state_->run_at(place.words, [&, path = absolute_folder(folder)](StoreClient& client) {
    misfits = client.load(path, strict);
  });
  return {std::move(misfits.missing), std::move(misfits.unexpected)};
}

Store::Loop Store::steps(std::int64_t count, const LoopOptions& options, const Place& place) {
  const LoopSpec spec = checked_loop(count, options);
  const std::string folder = options.folder.empty() ? "" : absolute_folder(options.folder);
  std::optional<StoreClient::EnteredLoop> entered;
  try {
    state_->run_at(place.words,
                   [&](StoreClient& client) { entered = client.enter_loop(spec, folder, options.data); });
  } catch (...) {
    // StoreOptions::on_wait has thrown.
    if (entered) state_->abandon_loop(false);
    throw;
  }
  return {state_.get(), entered.value().first_step, entered.value().slices};
}

Store::Loop::Loop(State* state, std::int64_t first_step, std::int64_t slices)
    : state_(state),
      first_step_(first_step),
      slices_(slices),
      exceptions_at_start_(std::uncaught_exceptions()) {}

// An exception may go on to end the rank. Then the loop must not look as if the rank had chosen to leave it.
Store::Loop::~Loop() {
  if (state_ != nullptr) state_->abandon_loop(std::uncaught_exceptions() <= exceptions_at_start_);
}

void Store::Loop::leave_later() {
  if (state_ != nullptr) std::exchange(state_, nullptr)->abandon_loop(false);
}

std::optional<Store::Work> Store::Loop::next() {
  std::optional<Compute> work;
  if (state_ != nullptr)
    state_->run_promptly([&](StoreClient& client) { work = client.next_slice(); },
                         [](StoreClient& client) { return client.has_next_slice_within(kWaitPeriod); });
  if (!work) {
    state_ = nullptr;
    return std::nullopt;
  }
  own_slices_ = {work->run.first, work->run.count};
  return Work{work->slice.step - 1, work->slice.index};
}

}  // namespace congru
