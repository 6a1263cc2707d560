#pragma once

#include <list>
#include <optional>
#include <string>
#include <vector>

#include "base/temporary_files.h"
#include "job/run_files.h"
#include "job/settings.h"
#include "saves/checkpoints.h"

namespace congru {

constexpr int kRunFormat = 3;

// What a run began with, kept in run.json. Unlike job.toml, users have no reason to edit it.
struct RunRecord {
  std::string job;
  std::string fingerprint;
  std::string hardware;  // The hardware that its rounding depends on.
  int format = kRunFormat;

  Settings settings() const;
};

// Where things are in a run folder.
class RunFolder : public RunFiles {
 public:
  using RunFiles::RunFiles;

  Path metrics() const { return root() / "metrics.jsonl"; }
  Path tasks() const { return root() / "tasks.json"; }
  Path checkpoints() const { return checkpoints_folder(root()); }
  Path logs() const { return root() / "logs"; }
  Path tensorboard() const { return root() / "tensorboard"; }
  Path secret() const { return root() / "secret"; }
  Path contact() const { return root() / "scheduler.json"; }
  Path ended_deployment() const { return root() / "kubernetes.json"; }
  Path lock() const { return root() / ".lock"; }

  // Nothing if no run has begun here. One in a later format is a UsageError.
  std::optional<RunRecord> read_record() const;
  void write_record(const RunRecord& record) const;
  // Whether a run writes there.
  bool owns(const Path& path) const;
  // Throws a UsageError if a new run would overwrite something.
  void check_vacant() const;

 private:
  Path record() const { return root() / "run.json"; }
};

// Keeps other runs out of a folder, and gives room for the scan of the data. Unless `commit` is called, it
// leaves the folder as it found it, or absent.
class FolderLock {
 public:
  explicit FolderLock(const RunFolder& folder);
  FolderLock(const FolderLock&) = delete;
  ~FolderLock();

  // False where the file system has no locks.
  bool locked() const { return locked_; }
  Path new_tokens() const { return keeps_tokens_ ? folder_.tokens() : draft_of(folder_.tokens()); }
  // For a run that goes on with the token ids that it has.
  void keep_tokens() { keeps_tokens_ = true; }
  void commit();

 private:
  void lock();

  const RunFolder& folder_;
  std::list<TemporaryPath> made_;  // Innermost first.
  std::optional<TemporaryPath> new_tokens_;
  std::optional<File> lock_;
  bool locked_ = false;
  bool keeps_tokens_ = false;
};

}  // namespace congru
