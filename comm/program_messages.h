#pragma once

#include <optional>
#include <string>

#include "comm/payload.h"
#include "job/job.h"
#include "job/layout.h"
#include "job/saved_pieces.h"

// What only the ranks of a user's own program send and get. Their slices travel as any worker's do.

namespace congru {

// To the scheduler. It answers with a Reply once all ranks agree, and with a Start once the servers are
// ready.
struct Declare {
  ModelInfo model_info;
  TrainSpec train;
  bool for_loop = false;  // The rank's first call is Store::steps, so the program can recover from the start.
  bool follows_seed = false;  // See StoreOptions.
};

// See Store::edit. It waits at the server for the update of its step.
struct Edit {
  Index step = 0;
  Index slice = 0;
  std::optional<Index> attempt;  // In a loop. Outside one, a Flush or a Save carries it out too.
};

// From a rank to a server: one slot of a piece, from one of its elements on. Unless it is an edit, it is from
// rank 0, while no step is open.
//
// In a table for any id, and in an edit of any table, the piece only names the table, and the values are the
// rows of `ids`. Those of several messages then replace all rows, unless it is an edit.
struct Assign {
  PieceId piece = 0;
  Index first = 0;
  Payload values;
  std::vector<Index> ids;
  bool last = true;
  int slot = kWeightSlot;
  std::optional<Edit> edit;
};

// From the scheduler to the servers: a table's rows start anew.
struct Redraw {
  ParameterId table = 0;
  Distribution distribution;
  bool new_rows_only = false;
};

// For one update, these parameters go by this rule and rate.
struct ParameterGroup {
  std::vector<ParameterId> parameters;
  Optimizer optimizer;
  double rate = 0;
};

// The arguments of Store::steps, but for its folder.
struct LoopSpec {
  Index steps = 0;
  Index slices = 0;            // 0 leaves the choice to the scheduler.
  Index checkpoint_steps = 0;  // 0 means never.
  double checkpoint_seconds = 0;
};

// To the scheduler, which sends a Reply once the rank's steps are decided and what it asks for is done.
struct Call {
  enum Kind : std::uint8_t {
    // Collective calls, which every rank makes in the same order.
    kBarrier,
    kLoad,
    kRedraw,
    kSetUpdates,
    kEnterLoop,
    // These two have no Reply. The rank gets slices from the first until the second, and then LoopOver.
    kTakeSlices,
    kLeaveLoop,
    kSave,
    kCountUpdates,
    kFail,  // The program has a fault that starting it again would not mend. `path` has the reason. No Reply.
    kFinish
  } kind = kBarrier;
  std::string path;
  Index number = 0;  // The rank's collective calls so far, with this one.
  LoopSpec loop;
  std::optional<double> new_rate;  // For the loop's first step.
  Index steps_ignored = 0;         // Since the loop before, because the store was further on.
  bool strict = true;              // Of a load.
  Redraw redraw;
  std::vector<Index> updates;  // By parameter. Negative ones stay as they are.
  bool follows_edits = false;  // The rank has assigned or edited values since its last call.

  bool collective() const { return kind <= kEnterLoop; }
};

struct Misfits {
  std::vector<std::string> missing;  // In the save.
  std::vector<std::string> unexpected;
};

struct Reply {
  std::string refusal;
  Index steps_done = 0;
  Index attempt = 0;           // For the rank's own slice.
  Index collective_calls = 0;  // That are done. A rank that was started again has these to catch up with.
  Index slices = 0;            // Of the latest loop.
  bool uncounted = false;      // The other ranks never made this collective call, so it has no number.
  std::vector<Index> updates;  // For kCountUpdates, by parameter.
  std::vector<ParameterId> changed;  // For it too. See Store::changed.
  Misfits misfits;                   // Of a load.
};

struct LoopOver {
  Reply state;
  bool store_is_ahead = false;  // It has resumed from beyond this loop.
};

}  // namespace congru
