#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "comm/messages/program_messages.h"

namespace congru {

// One collective call, and what came of it.
struct Entry {
  Call::Kind kind = Call::kBarrier;
  std::string words;  // Such as "load(\"monday\")". Empty in a stand-in for steps that no entry has.
  std::string where;
  Description data;
  Index first_step = 0;  // The steps done before it, and after it.
  Index steps_done = 0;
  Index last_step = 0;  // What a loop was to reach.
  Index slices = 0;
  bool changes_weights = false;      // Or edits that came just before it do.
  bool function_edits = false;       // That of once() does, so its value alone would not do.
  std::optional<std::string> value;  // See Reply.
  std::string refusal;
  std::string source;  // The run that had written what it loaded, unless that is this one.
  Misfits misfits;

  bool is_loop() const { return kind == Call::kEnterLoop && refusal.empty(); }
  bool gives_value() const { return kind == Call::kOnce || kind == Call::kEvaluate; }
  // Such as "once() at train.py:12".
  std::string named() const { return where.empty() ? words : words + " at " + where; }
};

Entry entry_of(const Call& call);
Index count_loops(const std::vector<Entry>& entries);

// A value of once() that no checkpoint holds yet. Its key is the loops before it, and the calls of once()
// since the last of those.
using OnceKey = std::pair<Index, Index>;
using Onces = std::map<OnceKey, Entry>;

// The collective calls of a run, so that a program that runs again decides as it did the first time.
//
// Those that this run's ranks have made are numbered from 1. After a resume the store is ahead of the
// program, until the ranks have made the calls that led up to the checkpoint.
class Journal {
 public:
  Index size() const { return std::ssize(entries_); }
  Entry& at(Index number) { return entries_.at(number - 1); }
  const Entry& at(Index number) const { return entries_.at(number - 1); }
  Entry& last() { return entries_.back(); }
  const std::vector<Entry>& entries() const { return entries_; }
  // With those that the store is ahead by.
  Index loops() const;

  void add(Entry entry);
  void note_change();
  Index last_change() const { return last_change_; }
  bool store_is_ahead() const { return !ahead_.empty(); }
  // Whether the weights have changed since that call.
  bool is_behind(Index number) const { return store_is_ahead() || number < last_change_; }

  // The store now holds a save of that many steps, from that folder.
  void resume(const std::vector<Entry>& saved, Index steps_done, Index slices, std::string folder);
  // While the store is ahead, these two fill the last entry in as it was. One that differs is a UsageError.
  void recall();
  // `steps_done` are the store's. It returns what the user should hear of, if anything.
  std::string recall_loop(const Call& call, Index steps_done);
  // Why a program that ends after that call has not done what the run did, if it has not.
  std::optional<std::string> left_undone(Index number) const;

  void know(Onces onces) { known_.merge(onces); }
  // These two are of the last entry.
  OnceKey once_key() const;
  std::optional<std::string> known_value() const;
  // For a program that starts again.
  void start_over();

 private:
  using Ahead = std::deque<Entry>::iterator;

  void pass(const Ahead& end) { ahead_.erase(ahead_.begin(), end); }
  [[noreturn]] void refuse(const Entry& saved) const;
  void compare_data(const Entry& saved) const;
  std::string adopt_settings(const Call& call, const Entry& saved);

  std::vector<Entry> entries_;
  Index last_change_ = 0;
  std::deque<Entry> ahead_;
  std::string folder_;
  bool has_new_settings_ = false;
  bool has_new_count_ = false;
  Onces known_;
};

}  // namespace congru
