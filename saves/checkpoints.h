#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/file.h"
#include "job/slice.h"
#include "saves/best_so_far.h"
#include "saves/schema.h"

namespace congru {

struct Checkpoint {
  Index step = 0;                  // The steps done, which also fixes the position in the data.
  std::vector<std::string> files;  // By shard, as is the next: their names in its folder.
  std::vector<std::string> checksums;
  std::map<Split, Score> evaluations;  // Those made at this step. A resumed run makes any other that is due.
  BestSoFar best_so_far;
  std::string job;                 // Of one that was read, as is the next.
  std::optional<Schema> schema;    // Formats 1 and 2 have none here.
  std::shared_ptr<HeldFile> hold;  // A reader's. While it lasts, no run removes the checkpoint.

  // Its own step, and that of the best checkpoint, without which it could not end the run.
  std::set<Index> steps_needed() const { return {step, best_so_far.kept ? best_so_far.best_step : step}; }
};

// How much of a checkpoint is read to see that it is sound. With kHeaders, the values are left to those who
// load them.
enum class Check : bool { kEverything, kHeaders };

// The checkpoints of one run, each a folder of shard files and a manifest. The manifest is written last, so a
// folder that has one is whole.
class Checkpoints {
 public:
  using Warn = std::function<void(const std::string&)>;

  Checkpoints() = default;
  // `job` and `fingerprint` go into each manifest, and say which run it belongs to.
  Checkpoints(Path folder, std::string job, std::string fingerprint, Schema schema = {});

  // The newest one whose files match their checksums. One in a later format is a UsageError. A run may be
  // writing to the folder meanwhile.
  std::optional<Checkpoint> newest(const Warn& warn, Check check = Check::kEverything) const;
  // The same, for the run that has locked the folder. It renames the damaged ones, so that none is removed.
  std::optional<Checkpoint> newest_to_resume(const Warn& warn, Check check = Check::kEverything) const;
  // The checkpoint with the best weights as of `last`, which may be `last` itself. A damaged one is a
  // UsageError.
  Checkpoint best_of(const Checkpoint& last) const;
  // What is wrong with that one, if anything.
  std::optional<std::string> damage_of(Index step) const;
  // The step of the newest finished one, unverified.
  std::optional<Index> newest_step() const;
  // The `job` of each whose manifest is sound, by step.
  std::map<Index, std::string> jobs() const;
  Path folder_of(Index step) const;
  std::vector<std::string> files(const Checkpoint& checkpoint) const;

  // Makes an empty folder for the checkpoint, and names the file that each shard is to write. The names are
  // new, so a server that was given up but still runs cannot write into a later attempt.
  void begin(Checkpoint& checkpoint, Index shards) const;
  // Once they are written. It commits.
  void finish(const Checkpoint& checkpoint) const;
  // Frees the room that an unfinished one takes, as far as it can.
  void abandon(Index step) const noexcept;
  // Writes or rewrites the manifest.
  void commit(const Checkpoint& checkpoint) const;
  // It also keeps those that a reader holds, and those whose manifest it cannot read.
  void keep_only(const std::set<Index>& steps) const;
  void remove(Index step) const;

 private:
  bool is_finished(Index step) const;
  bool has_every_shard(Index step) const;
  void set_aside(Index step) const;
  std::vector<Index> steps_newest_first() const;
  Checkpoint read(Index step, Check check) const;
  Checkpoint verified(Index step, Check check = Check::kEverything) const;

  Path folder_;
  std::string job_;
  std::string fingerprint_;
  Schema schema_;
};

}  // namespace congru
