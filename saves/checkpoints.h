#pragma once

#include <functional>

#include "saves/file_system.h"
#include "saves/loading.h"
#include "saves/manifest.h"

namespace congru {

// Where a program's are, in the folder that it names. They lie apart from a built-in run's, so that saving
// into a run folder harms nothing.
inline Path saves_folder(const Path& folder) { return folder / "saves"; }
inline Path checkpoints_folder(const Path& run) { return run / "checkpoints"; }

// How much of a checkpoint is read to see that it is sound. What is not is left to those who load it.
enum class Check : std::uint8_t { kEverything, kHeaders, kManifestOnly };

// The checkpoints of one run, each a folder of shard files and a manifest. The manifest is written last, so a
// folder that has one is finished. A delta also needs the checkpoints before it, back to a whole one.
class Checkpoints {
 public:
  using Warn = std::function<void(const std::string&)>;

  Checkpoints() = default;
  // The others go into each manifest. Without a `fingerprint`, it reads those of any run.
  explicit Checkpoints(Path folder, std::string job = "", std::string fingerprint = "", Schema schema = {});

  const std::shared_ptr<const FileSystem>& file_system() const { return files_; }
  // The newest one whose files match their checksums, and for which `use` throws no DamagedSave. One in a
  // later format is a UsageError. A run may be writing to the folder meanwhile.
  std::optional<Checkpoint> newest(const Warn& warn, Check check = Check::kEverything,
                                   const std::function<void(const Checkpoint&)>& use = {}) const;
  // The same, for the run that has locked the folder. It renames the damaged ones, so that none is removed.
  std::optional<Checkpoint> newest_to_resume(const Warn& warn, Check check = Check::kEverything) const;
  // The checkpoint with the best weights as of `last`, which may be `last` itself. A damaged one is a
  // UsageError.
  Checkpoint best_of(const Checkpoint& last, Check check = Check::kEverything) const;
  // What is wrong with that one, if anything.
  std::optional<std::string> damage_of(Index step) const;
  // The same for each that is finished, by step.
  std::map<Index, std::optional<std::string>> damage_of_each(Check check) const;
  // The step of the newest finished one, unverified.
  std::optional<Index> newest_step() const;
  // Those whose manifest is sound, by step.
  std::map<Index, Checkpoint> all() const;
  Path folder_of(Index step) const;
  Path path_of(const ShardFile& file) const { return folder_of(file.step) / file.name; }
  SavedFiles files(const Checkpoint& checkpoint) const;

  // Makes an empty folder for the checkpoint, and names the file that each shard is to write. The names are
  // new, so a server that was given up but still runs cannot write into a later attempt. If it may be a
  // delta, they come after the newest checkpoint's files, which a shard that writes a whole one leaves out.
  void begin(Checkpoint& checkpoint, Index shards, bool may_be_delta = false) const;
  // Once they are written. It commits.
  void finish(const Checkpoint& checkpoint) const;
  // Frees the room that an unfinished one takes, as far as it can.
  void abandon(Index step) const noexcept;
  // Writes or rewrites the manifest.
  void commit(const Checkpoint& checkpoint) const;
  // It also keeps those that a reader holds, those that any of these need, and those whose manifest it cannot
  // read. Several are kept so that one may be damaged, so if they share a chain, the whole one before stays.
  void keep_only(const std::set<Index>& steps) const;
  void remove(Index step) const;

 private:
  // What is wrong with each file that was checked, by its path. The checkpoints of a chain share most.
  using Faults = std::map<Path, std::optional<std::string>>;

  bool is_finished(Index step) const;
  bool has_every_shard(Index step) const;
  void set_aside(Index step) const;
  std::vector<Index> steps_newest_first() const;
  Checkpoint read_manifest(Index step) const;
  std::optional<Checkpoint> sound_manifest(Index step) const;
  void check_file(const ShardFile& file, Check check) const;
  // It gives what `action` throws the name of the checkpoint.
  void naming_damage(Index step, const std::function<void()>& action) const;
  Checkpoint verified(Index step, Check check, Faults& faults) const;
  std::optional<Checkpoint> parent_for(Index step, Index shards) const;

  Path folder_;
  std::shared_ptr<const FileSystem> files_ = file_system_of(folder_);
  std::string job_;
  std::string fingerprint_;
  Schema schema_;
};

}  // namespace congru
