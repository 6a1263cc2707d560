#pragma once

#include "saves/checkpoints.h"
#include "saves/saved_values.h"

namespace congru {

// The weights of one checkpoint, read in place from its files. It never changes, and any number of threads
// may read it. Nothing that a run then does to the folder harms it.
class SavedStep {
 public:
  struct Options {
    // For a checkpoint of format 1 or 2, which has none.
    std::function<Schema(const Checkpoint&)> old_schema;
    // For one pass over the values, so that they never count as this process's memory all at once.
    bool drops_pages = false;
  };

  // Values that disagree with the checkpoint's digests are a DamagedSave. Those of the files that it shares
  // with `earlier` are not read again.
  SavedStep(const Checkpoints& folder, Checkpoint checkpoint, const Options& options,
            const SavedStep* earlier = nullptr);

  // With a schema and digests, in any format.
  const Checkpoint& checkpoint() const { return checkpoint_; }
  const RunFacts& facts() const { return facts_; }
  const Schema& schema() const { return schema_; }
  bool is_of_old_format() const { return is_of_old_format_; }
  // Those that state_dict() would have.
  std::vector<std::string> names() const;
  // A name that it lacks is a UsageError, here and below. Aliases count.
  const SavedParameter& parameter(std::string_view name) const { return *find(name).parameter; }
  const SavedValues& values(std::string_view name) const { return *find(name).values; }
  Index rows(std::string_view name) const { return find(name).rows; }
  Shape shape(std::string_view name) const;
  std::vector<Index> ids(std::string_view name) const;
  // So is an id that a parameter with fixed rows lacks. Without ids, it gives all rows.
  void pull(std::string_view name, std::optional<Ids> ids, std::span<float> out) const;
  // These two go in the order of the ids, a few MiB at a time.
  void each_id(std::string_view name, const std::function<void(Ids)>& visit) const;
  void each_part(std::string_view name, const std::function<void(ConstMatrix)>& visit) const;

 private:
  struct Opened {
    std::shared_ptr<const MappedShard> file;
    Digests tables;  // What it adds to their digests.
  };
  struct Parameter {
    const SavedParameter* parameter = nullptr;
    std::shared_ptr<const SavedValues> values;
    Index rows = 0;
  };

  MappedChains open_files(const Checkpoints& folder, const SavedStep* earlier);
  Digests digests_of_values();
  const Parameter& find(std::string_view name) const;
  void drop_pages() const;

  Checkpoint checkpoint_;
  RunFacts facts_;
  bool is_of_old_format_;
  Schema schema_;
  bool drops_pages_;
  std::map<std::string, Opened> files_;  // By name and checksum.
  std::map<std::string, Parameter, std::less<>> parameters_;
};

}  // namespace congru
