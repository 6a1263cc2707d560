#pragma once

#include "scheduler/checkpoints.h"
#include "scheduler/store/declarations.h"
#include "scheduler/store/store_steps.h"

namespace congru {

// One save of a store, from its order to its manifest. Until then, the folder's earlier save stays whole.
class StoreSave {
 public:
  StoreSave(const Path& folder, const Description& description, const StoreSteps& steps, Index servers,
            Outbox& outbox);
  StoreSave(const StoreSave&) = delete;
  ~StoreSave();

  // Returns true once the save is whole.
  bool record(Index server, const Saved& saved);

 private:
  Checkpoints checkpoints_;
  Index number_;
  std::vector<std::string> drafts_;
  std::map<Index, std::string> checksums_;
  bool whole_ = false;
};

struct SavedStore {
  StoreProgress progress;
  std::vector<std::string> files;
};

// A UsageError if the folder has no sound save, or one with other facts.
SavedStore find_saved_store(const Path& folder, const Description& description);

}  // namespace congru
