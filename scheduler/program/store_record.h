#pragma once

#include "scheduler/client.h"
#include "scheduler/program/declarations.h"
#include "scheduler/program/journal.h"

// A store's save is a checkpoint whose `step` counts the saves in its folder, and whose `job` is this record.

namespace congru {

struct StoreProgress {
  Index steps = 0;
  Index updates = 0;
  double rate = 0;
  Index slices = 0;                   // Of the latest loop, or 0.
  std::optional<double> option_rate;  // StoreOptions::rate of the program whose loop saved it.
  Index seed = 1;
  std::vector<Skipped> skipped;  // By parameter, or empty.
  std::string run;               // The same in all saves of one run.
  Index declared_seed = 1;       // What the program gave, if it has resumed with another.
  Description rates;
  std::string settings;  // See Store::Settings.
  std::vector<Entry> journal;
  bool is_early = false;  // See RunFacts.
};

// What a store's saves are written for and compared with.
struct StoreContents {
  Schema declared;
  std::vector<std::string> names;  // By parameter.
};

struct SavedStore {
  Index number = 0;
  StoreProgress progress;
  SavedFiles files;
  Loading loading;
  Misfits misfits;
  bool has_seed = false;
  std::shared_ptr<void> hold;  // See Checkpoint.
};

// A save that was made in or after a loop.
struct TrainedSave {
  Index number = 0;
  Index loops = 0;
  std::string run;
};

Checkpoints saves_in(const Path& folder, std::string record = "", Schema schema = {});
// Makes the folder. One that cannot take a save is a UsageError.
void prepare_for_saves(const Path& folder);
// Keeps other programs from writing to a prepared folder. One that is in use is a UsageError.
std::shared_ptr<SavesLock> lock_saves(const Path& folder);
// Of the newest save, unverified, or 0.
Index newest_save_number(const Path& folder);
// The one after the most loops.
std::optional<TrainedSave> furthest_save(const Path& folder);
// For the folder's next save, which keeps no earlier one.
SaveOrder next_store_save(const Path& folder, const StoreContents& contents, const StoreProgress& progress);

// Whether the store may have gained parameters or rows since the save. A loop's may not, since a rollback
// could not bring them back.
enum class StoreGrowth { kRefused, kAllowed, kAnyChange };

// The newest save that matches its checksums, in a folder that this run has locked. One of other parameters
// is a UsageError.
std::optional<SavedStore> store_to_resume(const Path& folder, const StoreContents& contents,
                                          const Checkpoints::Warn& warn, Check check);
// The same in any folder, but it is a UsageError too if there is none.
SavedStore required_saved_store(const Path& folder, const StoreContents& contents,
                                const Checkpoints::Warn& warn, Check check, StoreGrowth growth);

// The values of once() that came after the save of that number. They go when it does.
void write_once_beside(const Path& folder, Index number, OnceKey key, const Entry& entry);
Onces onces_beside(const Path& folder, Index number);

}  // namespace congru
