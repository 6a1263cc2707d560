#pragma once

#include "scheduler/client.h"
#include "scheduler/program/declarations.h"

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
};

// What a store's saves are written for and compared with.
struct StoreContents {
  Description declared;
  std::vector<std::string> names;  // By parameter.
};

struct SavedStore {
  Index number = 0;
  StoreProgress progress;
  std::vector<std::string> files;
  Loading loading;
  Misfits misfits;
};

// Makes the folder. One that cannot take a save is a UsageError.
void prepare_for_saves(const Path& folder);
// Keeps other loops out of a prepared folder while the file is open. One that is in use is a UsageError.
File lock_saves(const Path& folder);
// Of the newest save, unverified, or 0.
Index newest_save_number(const Path& folder);
// For the folder's next save, which keeps no earlier one.
SaveOrder next_store_save(const Path& folder, const StoreContents& contents, const StoreProgress& progress);

// Whether the store may have gained parameters or rows since the save. A loop's may not, since a rollback
// could not bring them back.
enum class StoreGrowth { kRefused, kAllowed, kAnyChange };

// The newest save that matches its checksums. One of other parameters is a UsageError.
std::optional<SavedStore> newest_saved_store(const Path& folder, const StoreContents& contents,
                                             const Checkpoints::Warn& warn,
                                             StoreGrowth growth = StoreGrowth::kRefused);
// The same, but it is a UsageError too if there is none.
SavedStore required_saved_store(const Path& folder, const StoreContents& contents,
                                const Checkpoints::Warn& warn, StoreGrowth growth);

}  // namespace congru
