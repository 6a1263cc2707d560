#pragma once

#include <optional>
#include <string>

#include "comm/payload.h"
#include "job/job.h"
#include "job/layout.h"

// What only the ranks of a user's own program send and get. Their slices travel as any worker's do.

namespace congru {

// To the scheduler. It answers with a Reply once all ranks agree, and with a Start once the servers are
// ready.
struct Declare {
  ModelInfo model_info;
  TrainSpec train;
  bool for_loop = false;  // The rank's first call is Store::steps, so the program can recover from the start.
};

// From rank 0 to a server, while no step is open: a piece's weights, from one of its elements on. In a table
// for any id, the piece only names the table, and the values are the rows of `ids`. They join those of the
// messages before, unless `first` is 0.
struct Assign {
  PieceId piece = 0;
  Index first = 0;
  Payload values;
  std::vector<Index> ids;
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
    kEnterLoop,
    // These two have no Reply. The rank gets slices from the first until the second, and then LoopOver.
    kTakeSlices,
    kLeaveLoop,
    kSave,
    kFail,  // The program has a fault that starting it again would not mend. `path` has the reason. No Reply.
    kFinish
  } kind = kBarrier;
  std::string path;
  Index number = 0;  // The rank's collective calls so far, with this one.
  LoopSpec loop;
  std::optional<double> new_rate;  // For the loop's first step.
  Index steps_ignored = 0;         // Since the loop before, because the store was further on.

  bool collective() const { return kind <= kEnterLoop; }
};

struct Reply {
  std::string refusal;
  Index steps_done = 0;
  Index attempt = 0;           // For the rank's own slice.
  Index collective_calls = 0;  // That are done. A rank that was started again has these to catch up with.
  Index slices = 0;            // Of the latest loop.
  bool uncounted = false;      // The other ranks never made this collective call, so it has no number.
};

struct LoopOver {
  Reply state;
  bool store_is_ahead = false;  // It has resumed from beyond this loop.
};

}  // namespace congru
