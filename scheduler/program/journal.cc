#include "scheduler/program/journal.h"

#include <algorithm>
#include <span>

#include "base/error.h"
#include "scheduler/program/declarations.h"

namespace congru {
namespace {

constexpr std::string_view kStartAnew = "or load that folder, and give the loop a new one";

std::string words_for(const Call& call) {
  const LoopSpec& loop = call.loop;
  switch (call.kind) {
    case Call::kAssign:
      return "assign()";
    case Call::kLoad:
      return fmt::format("load(\"{}\")", call.path);
    case Call::kRedraw:
      return fmt::format("draw_rows() for parameter {}", call.redraw.table);
    case Call::kSetUpdates:
      return "set_updates()";
    case Call::kOnce:
      return "once()";
    case Call::kEvaluate:
      return "evaluate()";
    case Call::kEnterLoop:
      return fmt::format("steps({}{}, slices={}, folder=\"{}\", checkpoint_steps={}, checkpoint_seconds={})",
                         loop.steps, loop.from_here ? " more" : "", loop.slices, call.path,
                         loop.checkpoint_steps, loop.checkpoint_seconds);
    default:
      return "barrier()";
  }
}

bool is_milestone(const Entry& entry) { return entry.is_loop() || entry.gives_value(); }

Onces onces_in(std::span<const Entry> entries) {
  Onces onces;
  OnceKey key;
  for (const Entry& entry : entries) {
    if (entry.is_loop()) key = {key.first + 1, 0};
    if (entry.kind != Call::kOnce) continue;
    if (entry.value && !entry.function_edits) onces[key] = entry;
    ++key.second;
  }
  return onces;
}

}  // namespace

Entry entry_of(const Call& call) {
  return {call.kind, words_for(call), call.where, call.data, call.steps_done, call.steps_done};
}

Index count_loops(const std::vector<Entry>& entries) {
  return std::ranges::count_if(entries, &Entry::is_loop);
}

Index Journal::loops() const {
  return count_loops(entries_) + std::ranges::count_if(ahead_, &Entry::is_loop);
}

void Journal::add(Entry entry) {
  entries_.push_back(std::move(entry));
  if (store_is_ahead()) last_change_ = size();
}

void Journal::note_change() {
  last().changes_weights = true;
  last_change_ = size();
}

void Journal::resume(const std::vector<Entry>& saved, Index steps_done, Index slices, std::string folder) {
  folder_ = std::move(folder);
  last_change_ = size() + 1;
  know(onces_in(saved));
  Index loops = count_loops(entries_);
  const auto first =
      std::ranges::find_if(saved, [&](const Entry& entry) { return entry.is_loop() && loops-- == 0; });
  ahead_.assign(first, saved.end());
  while (!ahead_.empty() && !ahead_.back().changes_weights) ahead_.pop_back();
  // The save is older than journals, or has steps from outside a loop.
  if (steps_done > (ahead_.empty() ? 0 : ahead_.back().steps_done))
    ahead_.push_back({.kind = ahead_.empty() ? Call::kEnterLoop : Call::kAssign,
                      .steps_done = steps_done,
                      .slices = slices});
}

void Journal::refuse(const Entry& saved) const {
  throw UsageError(
      "the program calls {} where the run in {} {}; to resume, make the same calls in the same order, and "
      "decide "
      "only by what evaluate() and once() return; {}",
      entries_.back().named(), folder_,
      saved.words.empty() ? "has no record of it" : "called " + saved.named(), kStartAnew);
}

void Journal::compare_data(const Entry& saved) const {
  const Entry& entry = entries_.back();
  if (const auto differs = difference(saved.data, "the run in " + folder_, entry.data, "this program"))
    throw UsageError("the data of {} has changed: {}; restore it to resume, {}",
                     entry.where.empty() ? entry.words : entry.where, *differs, kStartAnew);
}

void Journal::recall() {
  Entry& entry = last();
  const auto milestone = std::ranges::find_if(ahead_, is_milestone);
  const auto saved = entry.gives_value()
                         ? milestone
                         : std::ranges::find(ahead_.begin(), milestone, entry.kind, &Entry::kind);
  if (entry.gives_value()) {
    if (saved == ahead_.end() || saved->kind != entry.kind)
      refuse(saved == ahead_.end() ? ahead_.back() : *saved);
    compare_data(*saved);
  } else if (saved == milestone) {
    // A program that loads a folder if that exists finds it only the second time.
    const bool is_harmless = entry.kind == Call::kBarrier || entry.kind == Call::kLoad;
    if (!is_harmless && !has_new_count_ && !ahead_.front().words.empty()) refuse(ahead_.front());
    return;
  }
  entry.steps_done = saved->steps_done;
  entry.changes_weights = saved->changes_weights;
  entry.function_edits = saved->function_edits;
  entry.value = saved->value;
  entry.refusal = saved->refusal;
  entry.source = saved->source;
  entry.misfits = saved->misfits;
  pass(saved + 1);
}

std::string Journal::adopt_settings(const Call& call, const Entry& saved) {
  if (!saved.value || saved.value == call.value || has_new_settings_) return "";
  if (!call.settings_are_own) {
    last().value = saved.value;
    return "";
  }
  has_new_settings_ = true;
  return "a rate or another setting differs from the saved one, and the program's counts from here on";
}

// A loop with the saved count ends where that one did. One with another count goes by the steps alone: it is
// empty if the store has passed its end, and the saved calls before that end are dropped.
std::string Journal::recall_loop(const Call& call, Index steps_done) {
  Entry& entry = last();
  const auto saved = std::ranges::find_if(ahead_, is_milestone);
  const bool is_recorded = saved != ahead_.end() && !saved->words.empty();
  if (is_recorded && !saved->is_loop()) refuse(*saved);
  if (is_recorded) compare_data(*saved);
  const Index origin = is_recorded ? saved->first_step : steps_done;
  entry.last_step = call.loop.steps + (call.loop.from_here ? origin : 0);
  const bool is_same = is_recorded && saved->last_step == entry.last_step;
  entry.first_step = is_same || call.loop.from_here ? origin : std::min(entry.first_step, steps_done);
  entry.steps_done = is_same ? saved->steps_done : std::min(entry.last_step, steps_done);
  const bool is_last = is_same ? saved + 1 == ahead_.end() : entry.last_step >= steps_done;
  const bool goes_on = is_last && entry.first_step < steps_done && steps_done < entry.last_step;
  if (const Index earlier = ahead_.back().slices; goes_on && earlier > 0 && earlier != entry.slices)
    throw UsageError(
        "the steps in {} were made with {} slices each, but this loop has {}; set slices to {} to resume, or "
        "name "
        "another folder",
        folder_, earlier, entry.slices, earlier);
  std::string remark = is_recorded ? adopt_settings(call, *saved) : "";
  if (is_recorded && !is_same && !std::exchange(has_new_count_, true))
    remark += fmt::format("{}the loop's count has changed from {} to {}", remark.empty() ? "" : "; ",
                          saved->last_step, entry.last_step);
  const auto is_later = [&](const Entry& other) {
    return other.steps_done > entry.last_step ||
           (other.steps_done == entry.last_step && !other.is_loop() && other.first_step == entry.last_step);
  };
  pass(is_last ? ahead_.end() : is_same ? saved + 1 : std::find_if(saved, ahead_.end(), is_later));
  return remark;
}

std::optional<std::string> Journal::left_undone(Index number) const {
  if (const auto next =
          std::find_if(entries_.begin() + std::min(number, size()), entries_.end(), is_milestone);
      next != entries_.end() && next->refusal.empty())
    return fmt::format(
        "it was started again, and has ended where the run had called {}; a program must decide only by what "
        "evaluate() and once() return",
        next->named());
  if (std::ranges::none_of(ahead_, &Entry::is_loop) || !entries_.back().refusal.empty()) return std::nullopt;
  return fmt::format(
      "the program has ended after step {}, but it has resumed from {}, so it has the weights of step {}; "
      "train at "
      "least that far, and stop early only by what evaluate() and once() return; or name another folder",
      entries_.back().steps_done, folder_, ahead_.back().steps_done);
}

OnceKey Journal::once_key() const {
  const auto gap =
      std::find_if(entries_.rbegin(), entries_.rend(), [](const Entry& entry) { return entry.is_loop(); });
  return {count_loops(entries_), std::ranges::count(entries_.rbegin(), gap, Call::kOnce, &Entry::kind) - 1};
}

std::optional<std::string> Journal::known_value() const {
  const Entry& entry = entries_.back();
  const auto found = entry.kind == Call::kOnce ? known_.find(once_key()) : known_.end();
  const bool fits = found != known_.end() && found->second.where == entry.where &&
                    found->second.steps_done == entry.steps_done;
  return fits ? found->second.value : std::nullopt;
}

void Journal::start_over() {
  Onces onces = onces_in(entries_);
  onces.merge(known_);
  *this = {};
  known_ = std::move(onces);
}

}  // namespace congru
