#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "job/slice.h"
#include "saves/best_so_far.h"
#include "saves/loading.h"
#include "saves/schema.h"

namespace congru {

struct ShardFile {
  Index step = 0;  // Of the checkpoint in whose folder it is.
  std::string name;
  std::string checksum;
  Index bytes = 0;  // Formats 1 and 2 do not say.

  bool operator==(const ShardFile&) const = default;
};

// What a manifest says.
struct Checkpoint {
  struct Parent {
    Index step = 0;
    std::string digest;
    Index base = 0;  // The step of the whole checkpoint that the chain begins with.
  };

  Index step = 0;                              // The steps done, which also fixes the position in the data.
  std::vector<std::vector<ShardFile>> shards;  // For each, a whole file and then any deltas.
  std::optional<Parent> parent;                // Of a delta.
  std::map<Split, Score> evaluations;  // Those made at this step. A resumed run makes any other that is due.
  BestSoFar best_so_far;
  std::string job;  // With the next, which run it belongs to.
  std::string fingerprint;
  // Formats 1 and 2 have none of the next four.
  std::optional<Schema> schema;
  Digests digests;
  std::string version;             // Of Congru.
  std::set<std::string> hardware;  // On which its updates were computed.
  std::shared_ptr<void> hold;      // A reader's. While it lasts, no run removes the checkpoint.

  bool is_of_program() const { return fingerprint == kStoreFingerprint; }
  Index base() const { return parent ? parent->base : step; }
  // In its own folder.
  Index bytes() const;
  // Its own step, and that of the best checkpoint, without which it could not end the run.
  std::set<Index> steps_needed() const { return {step, best_so_far.kept ? best_so_far.best_step : step}; }
};

// What a checkpoint's `job` says of its run.
struct RunFacts {
  Index step = 0;             // A program's checkpoints are numbered in order, and not by their steps.
  std::string run;            // The same in all checkpoints of one run.
  std::optional<Index> seed;  // Of a program, as is the next.
  std::optional<Index> slices;
  bool is_early = false;  // It may yet be taken back, while an older one from after more loops is there.
};
RunFacts facts_of(const Checkpoint& checkpoint);

constexpr const char* kManifest = "manifest.json";

std::string manifest_of(const Checkpoint& checkpoint);
// What is wrong with it is a DamagedSave. One in a later format is a UsageError that names `path`.
Checkpoint parse_manifest(const std::string& text, const Path& path);

}  // namespace congru
