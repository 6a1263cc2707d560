#pragma once

#include "scheduler/coordinator.h"
#include "scheduler/program/store_facts.h"

namespace congru {

// A program's folders: the one that its loops resume from and write checkpoints to, and those that it saves
// to and loads. A UsageError from here leaves the store as it was.
class Saves {
 public:
  // All must outlive it.
  Saves(Coordinator& coordinator, StoreFacts& store, Journal& journal);

  // Before a loop: locks the folder, and begins to resume from it if it is further on than the store.
  void open(const Path& folder);
  void unlock();
  void set_damaged_aside() const;
  // Of the open folder's newest checkpoint, unless the weights have been replaced since.
  std::optional<Index> steps_saved() const;
  bool has_checkpoint() const { return open_ && open_->newest > 0; }
  SaveOrder next_checkpoint();
  // No checkpoint so far has the present weights, so no rollback may go there.
  void outdate_checkpoints();
  // For the journal's last entry, which has just got its value.
  void keep_once();
  // To a checkpoint of at least that many steps. It returns false if there is none.
  bool roll_back(Index fewest_steps, std::optional<Index> slices);

  // Returns false if the folder has just this already.
  bool begin_save(const Path& folder, const std::string& settings);
  void saved(const Checkpoint& checkpoint, SaveReport report);
  // Fills the entry in.
  void load(const Path& folder, bool strict, Entry& entry);
  // Once the shards have read what they were told to.
  void loaded() { being_read_.reset(); }
  // The program has ended, or is to start again.
  void close();
  void start_over();

 private:
  struct OpenFolder {
    Path folder;
    std::shared_ptr<SavesLock> lock;
    Index newest = 0;  // The number of its newest save, or 0, and that one's steps.
    Index steps = 0;
    Index oldest_usable = 0;
  };
  struct Save {
    Path folder;
    Index number = 0;
    Index steps = 0;
    Index updates = 0;
    Index last_change = 0;
    std::string settings;

    bool operator==(const Save&) const = default;
  };

  Index steps_done() const;
  StoreProgress progress() const;
  Checkpoints::Warn warn() const;
  Check check() const;
  bool has_loaded(const Path& folder, const SavedStore& saved) const;
  void resume(const Path& folder, const SavedStore& saved);
  void load_checkpoint(const SavedStore& saved, std::optional<Index> slices);
  void take_back_early_saves(const std::function<bool(const Path&, const std::string&)>& is_resumed);

  Coordinator& coordinator_;
  StoreFacts& store_;
  Journal& journal_;
  std::string run_;  // Tells this run's saves from another's.
  std::optional<OpenFolder> open_;
  Save writing_;
  Save written_;  // By Store::save, as are the next two.
  std::shared_ptr<SavesLock> save_lock_;
  // Before it names a folder, a program cannot know that it is going to resume. So a save keeps one from a
  // later place in the program, and is taken back if that turns out to be this run's. These are their
  // numbers.
  std::map<Path, Index> early_saves_;
  Save loaded_;
  std::shared_ptr<void> being_read_;
};

}  // namespace congru
