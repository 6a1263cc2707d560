#include "scheduler/program/same_run.h"

#include <algorithm>
#include <span>

#include "base/error.h"

namespace congru {
namespace {

// The saved calls that came before the loop that the program is about to enter.
std::span<const Entry> before_next_loop(const std::vector<Entry>& saved, const std::vector<Entry>& calls) {
  Index loops = count_loops(calls);
  return {saved.begin(),
          std::ranges::find_if(saved, [&](const Entry& entry) { return entry.is_loop() && loops-- == 0; })};
}

std::vector<const Entry*> calls_of_kind(std::span<const Entry> entries, Call::Kind kind) {
  std::vector<const Entry*> found;
  for (const Entry& entry : entries) {
    if (entry.kind == kind && entry.refusal.empty()) found.push_back(&entry);
  }
  return found;
}

void check_loads(const Path& folder, const StoreProgress& saved, std::span<const Entry> then,
                 std::span<const Entry> now) {
  const std::vector<const Entry*> earlier = calls_of_kind(then, Call::kLoad);
  for (const Entry* load : calls_of_kind(now, Call::kLoad)) {
    if (load->source.empty() || load->source == saved.run ||
        std::ranges::count(earlier, load->source, &Entry::source) > 0)
      continue;
    throw UsageError(
        "{} holds a run that did not start from the run that {} has now loaded{}; name a new folder",
        folder.string(), load->named(),
        earlier.empty() ? "" : ", but from the one that it had from " + earlier.back()->words);
  }
}

// They come before the program has named the folder, so they have run again.
void check_onces(const Path& folder, std::span<const Entry> then, std::span<const Entry> now) {
  const std::vector<const Entry*> earlier = calls_of_kind(then, Call::kOnce);
  const std::vector<const Entry*> later = calls_of_kind(now, Call::kOnce);
  for (std::size_t at = 0; at < later.size() && later.size() == earlier.size(); ++at) {
    if (later[at]->value == earlier[at]->value || later[at]->value == "") continue;
    throw UsageError(
        "{} has given another value than it did in the run in {}. It has run again, since it comes before "
        "the first "
        "loop with that folder; to resume, let it give the same value, or none",
        later[at]->named(), folder.string());
  }
}

}  // namespace

void check_same_run(const Path& folder, const SavedStore& saved, const Declare& declared,
                    const std::vector<Entry>& calls) {
  const StoreProgress& progress = saved.progress;
  const Index seed = declared.train.seed;
  if (saved.has_seed && declared.chooses_seed && seed != progress.seed && seed != progress.declared_seed)
    throw UsageError(
        "{} holds a run with the seed {}, but this program has the seed {}; name a new folder, or set that "
        "seed to "
        "resume",
        folder.string(), progress.seed, seed);
  if (count_loops(progress.journal) == 0) return;
  const std::span<const Entry> then = before_next_loop(progress.journal, calls);
  check_loads(folder, progress, then, calls);
  check_onces(folder, then, calls);
}

// Formats 1 and 2 do not say. There it was 1, unless the program gave one itself.
Index seed_to_resume_with(const SavedStore& saved, const Declare& declared) {
  return saved.has_seed || declared.follows_seed ? saved.progress.seed : declared.train.seed;
}

std::optional<std::string> changed_start(const StoreProgress& saved, const std::vector<Entry>& calls) {
  const std::vector<const Entry*> earlier =
      calls_of_kind(before_next_loop(saved.journal, calls), Call::kLoad);
  const std::vector<const Entry*> later = calls_of_kind(calls, Call::kLoad);
  if (earlier.empty() || later.empty() || earlier.back()->source != later.back()->source ||
      earlier.back()->steps_done == later.back()->steps_done)
    return std::nullopt;
  return fmt::format(
      "{} now gives step {}, but this run began from its step {}; to begin anew, name a new folder",
      later.back()->named(), later.back()->steps_done, earlier.back()->steps_done);
}

std::optional<std::string> changed_rate(const StoreProgress& saved, const Declare& declared) {
  if (const double wanted = declared.train.rate; saved.option_rate.value_or(wanted) != wanted)
    return fmt::format("the program's rate has changed to {}, which replaces the saved {}", wanted,
                       saved.rate);
  if (saved.rates.empty()) return std::nullopt;
  const auto differs = difference(saved.rates, "the save", describe_rates(declared), "this program");
  return differs ? std::optional(*differs + ", which goes on with its own") : std::nullopt;
}

}  // namespace congru
