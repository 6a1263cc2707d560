#pragma once

#include <map>
#include <optional>
#include <string>

#include "comm/messages/payload.h"
#include "job/job.h"
#include "job/layout.h"

// What only the ranks of a user's own program send and get. Their slices travel as any worker's do.

namespace congru {

// Facts in words, to be compared. The keys are such as "the rule".
using Description = std::map<std::string, std::string>;
// What a program wants to have shown.
using NamedNumbers = std::map<std::string, double>;

// To the scheduler. It answers with a Reply once all ranks agree, and with a Start once the servers are
// ready.
struct Declare {
  ModelInfo model_info;
  TrainSpec train;
  bool follows_seed = false;  // See StoreOptions, as for the next.
  bool chooses_seed = true;
};

// See Store::edit. It waits at the server for the update of its step.
struct Edit {
  Index step = 0;
  Index slice = 0;
  std::optional<Index> attempt;  // In a loop. Outside one, a Flush carries it out too.
};

// From a rank to a server: one slot of a piece. Unless it is an edit, it is from
// rank 0, while no step is open.
//
// In a table, the piece only names the table, and the values are the rows of `ids`. Those of several messages
// then replace all rows, unless it is an edit.
struct Assign {
  PieceId piece = 0;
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

// The scheduler has just made this file. A server sends the message back, with its problem if it has one.
struct CheckFolder {
  std::string file;
  std::string problem;
};

// One server's part of a table for any id, or the sum of all.
struct TableSize {
  ParameterId table = 0;
  Index rows = 0;
  Index evictions = 0;  // Since the servers loaded.
};

// How near a server's tables are to the end of its memory or disk.
struct Fullness {
  double share = 0;
  std::string problem;  // If they would pass it: which, and what to set.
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
  bool from_here = false;  // See LoopOptions, as for the next two.
  bool saves_first = false;
  bool keeps_slices = false;
};

// To the scheduler, which sends a Reply once the rank's steps are decided and what it asks for is done.
struct Call {
  enum Kind : std::uint8_t {
    // Collective calls, which every rank makes in the same order.
    kBarrier,
    kAssign,  // Rank 0's values follow, and then a barrier.
    kLoad,
    kRedraw,
    kSetUpdates,
    kOnce,  // Unless the Reply to these two has the value, kGivePart follows.
    kEvaluate,
    kEnterLoop,
    // These have no Reply. The rank gets slices from the first until the second, and then LoopOver.
    kTakeSlices,
    kLeaveLoop,
    kStillBusy,
    kFail,  // The program has a fault that starting it again would not mend.
    // The Reply to the first has the value. Or it gives rank 0 all parts, and rank 0 goes on with the second.
    kGivePart,
    kGiveValue,
    kSave,
    kCountUpdates,
    kFinish
  } kind = kBarrier;
  std::string path;
  Index number = 0;   // The rank's collective calls so far, with this one.
  std::string where;  // Such as "train.py:12".
  Index steps_done = 0;
  std::optional<Index> edited_in;  // The generation in which it first sent values since its last call.
  std::string failure;             // Of kFail, or in place of a part or a value.
  // A part, or a value. With a loop or a save: the program's settings.
  std::string value;
  bool settings_are_own = false;  // See Store::Settings.
  Description data;               // Of a loop or an evaluation.
  NamedNumbers figures;           // Of a value.
  LoopSpec loop;
  std::optional<double> new_rate;  // For the loop's first step.
  bool strict = true;              // Of a load.
  Redraw redraw;
  std::vector<Index> updates;  // By parameter. Negative ones stay as they are.

  bool collective() const { return kind <= kEnterLoop; }
};

struct Misfits {
  std::vector<std::string> missing;  // In the save.
  std::vector<std::string> unexpected;
};

struct Reply {
  std::string refusal;
  Index steps_done = 0;        // At the rank's place in the program.
  Index attempt = 0;           // For the rank's own slice.
  bool catching_up = false;    // The store has later weights than it had at that place.
  Index collective_calls = 0;  // Up to that place. A rank that catches up may have made fewer, or more.
  // Of kOnce and kEvaluate. For a loop or a load: the settings that the program is to go on with.
  std::optional<std::string> value;
  std::vector<std::string> parts;  // By rank.
  // Of a loop.
  Index first_step = 0;
  Index slices = 0;
  bool is_over = false;
  std::vector<Index> updates;        // For kCountUpdates, by parameter.
  std::vector<ParameterId> changed;  // For it too. See Store::changed.
  Misfits misfits;                   // Of a load.
};

struct LoopOver {
  Reply state;
};

}  // namespace congru
