#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/exact_sum.h"
#include "comm/messages/control.h"
#include "comm/messages/payload.h"
#include "comm/messages/program_messages.h"
#include "comm/messages/timeline.h"
#include "job/job.h"
#include "job/layout.h"
#include "job/model_info.h"
#include "job/slice.h"
#include "job/task_id.h"
#include "saves/loading.h"

// What tasks say to each other in training. A link keeps its order; nothing orders two links.

namespace congru {

// Begins a generation: the task drops all that it holds, and makes or loads it anew.
struct Start {
  Job job;
  ModelInfo model_info;
  std::string token_folder;
  Index steps_done = 0;
  SavedFiles checkpoint_files;  // Empty at step 0.
  std::vector<Contact> servers;
  std::vector<Index> gpus;  // The task's own. Empty means the CPU.
  Index replicas = 1;
  Index threads = 1;  // Over all replicas.
  Index generation = 0;
  RoleKind role = RoleKind::kWorker;
  Reporting reporting = Reporting::kNone;
  bool traffic_only = false;    // Workers pull and push, but compute nothing.
  bool bound_slices = false;    // See Slicing.
  Index save_bytes = 0;         // The most that a shard may copy, so that it can go on while it saves.
  bool has_own_cores = false;   // For a server: no worker is on its host.
  bool measures_links = false;  // With `traffic_only`: in each step, each worker only pulls from one server.
  Loading loading;
};
struct Ready {
  std::vector<std::string> notes;  // For the user, about the task's devices.
};

// In place of Ready: what the shard has read of the checkpoint does not match its checksums.
struct Damaged {
  std::string reason;
};

// Between the scheduler and a worker.

struct Compute {
  Slice slice;
  Index attempt = 0;  // See Push.
  // The slices that this worker gets one after the other. It adds them up, and pushes only with the last.
  Range run{slice.index, 1};
  Index slices = run.end();  // How many the whole step has.
  // The step's slices were all shared out at once, so this worker will probably get the same run in the next.
  bool run_repeats = false;
};
struct SliceCost {
  double seconds = 0;       // Of computing.
  double pull_seconds = 0;  // The rest of the slice's time, in which weights were on their way.
  Index bytes = 0;          // That the worker has sent and received since its last slice.

  void operator+=(const SliceCost& more) {
    seconds += more.seconds;
    pull_seconds += more.pull_seconds;
    bytes += more.bytes;
  }
};
struct Computed {
  Slice slice;
  Score score;
  SliceCost cost;
  Index attempt = 0;
  std::optional<double> new_rate;  // From a user's program, as is the next.
  double weight = 0;               // Its pushes were multiplied by this, so the sum is divided by the total.
  std::vector<ParameterGroup> groups;  // From a user's program too.
  std::vector<ParameterId> left_out;   // Those that it has pushed nothing for.
  std::vector<ParameterId> edited;
  NamedNumbers log;
};

// Between a worker and a server.

struct PieceValues {
  // Only in a Push. A rank may send a gradient before it knows that it is final, and the server keeps the
  // latest of each piece. kAsSentAhead has no values, and tells the server to use those that it has kept.
  enum Timing : std::uint8_t { kFinal, kAhead, kAsSentAhead };

  PieceId piece = 0;
  Payload values;
  Timing timing = kFinal;
};
struct RowIds {
  ParameterId table = 0;
  std::vector<Index> ids;
  bool known_only = false;  // In a pull from a table for any id: an id without a row reads as zeros.
};
struct RowValues {
  RowIds rows;
  Payload values;
  // A table's rows travel in parts, so that both ends work while the wire does.
  Index part = 0;
  bool last = true;
  std::vector<Index> counts;  // See RowSparse.
};

// For a pull that takes the weights as they are.
constexpr Index kAnyStep = 0;

// Asks how many rows a table for any id has.
struct Listing {
  ParameterId table = 0;
  bool with_ids = false;
};

// Answered once the step before `step` is applied.
struct Pull {
  Index step = 0;
  Index ticket = 0;
  bool dense = false;  // Whether the server's dense pieces are wanted.
  std::vector<RowIds> tables;
  std::optional<Index> slice;  // With staleness, only this slice's step before need be applied.
  std::optional<Listing> listing;
  int slot = kWeightSlot;  // Another gives the rules' state, in the weights' shape.
  // Its rows may come a step early. Those that then change come again.
  bool is_prefetch = false;
  Index oldest_ticket = 0;  // The worker no longer wants the answers to earlier pulls.
};
struct ChangedRows {
  Index entry = 0;            // Of the pull's tables.
  std::vector<Index> places;  // Among that one's ids.
  Payload values;
};
// An answer comes in parts, in the order in which a forward pass needs them: the rows, and then ascending
// pieces. So a worker can begin early, and a slow link is not taken for a silent one.
struct Weights {
  Index ticket = 0;
  std::vector<PieceValues> pieces;
  std::vector<Payload> tables;  // The next rows, in the order asked. None mixes two tables.
  bool last = true;
  Index listed_rows = 0;  // For a Listing, as is the next. Both add up over the parts.
  std::vector<Index> listed_ids;
  std::vector<ChangedRows> changed;  // For a prefetch, after all its rows.
};
// The step is already applied, so the slice is no longer needed.
struct Passed {
  Index ticket = 0;
};
using Gradient = std::variant<PieceValues, RowValues>;
// Some of the gradient of a slice, or of the sum of several that make a node of comm/messages/tree_sum.h. A
// server gets each of its dense pieces and tables' parts for every slice. A dense piece has no values if
// nothing was pushed for it.
struct Push {
  Index step = 0;
  Index slice = 0;
  std::vector<Gradient> parts;
  // A server forgets what earlier attempts at the slice have pushed. Without staleness, a later attempt at a
  // slice that was handed out is one at its whole step. Built-in models give the same parts each time, so a
  // synchronous slice of theirs keeps its attempt when it is done again.
  Index attempt = 0;
  Index slice_count = 1;
};
// From the scheduler, for a rank that skips a step: the slice has nothing for what this attempt has not
// pushed.
struct EndSlice {
  Index step = 0;
  Index slice = 0;
  Index attempt = 0;
};

// Between the scheduler and a shard. With staleness, each slice is summed and applied on its own; without,
// `slice` is 0 and stands for them all.

struct Summed {
  Index step = 0;
  ExactSum squares;
  double sum_seconds = 0;     // Spent on adding and squaring.
  double update_seconds = 0;  // Spent on applying the step before.
  Index slice = 0;
  // The sum of those of its slices, which tells an outdated report from a current one. A shard that gets no
  // pushes hears of none.
  std::optional<Index> attempts = 0;
  std::vector<TableSize> tables;  // Before this step's update.
  Fullness fullness;
};
struct Apply {
  Index step = 0;
  double rate = 0;
  double scale = 0;
  Index slice = 0;
  Index update = step;             // Counted from 1, for Adam's bias correction.
  double unclipped_scale = scale;  // For a parameter whose own rule is a plain sum.
  std::vector<ParameterGroup> groups;
  std::vector<Skipped> skipped;  // By parameter and with this update, or empty.
};
// In place of Apply, and before the step's slices, for a shard on the worker's own GPU. It has the whole
// gradient, so it can clip and apply that without waiting for the host.
struct ApplyWhenSummed {
  Index step = 0;
  double rate = 0;
};
// The shard writes itself as it is now, while later steps go on.
struct Save {
  Index steps_done = 0;
  std::string path;
  Lineage lineage;
};
struct Saved {
  Index steps_done = 0;
  SavedShard file;
  std::string hardware;
  std::string error;  // If it failed.
};

// How the steps from here on are divided.
struct Slicing {
  Index steps_done = 0;
  Index slices = 1;
  bool bound = false;  // Slice N is always rank N's. Otherwise each goes to whichever worker is free.
  Index attempt = 0;   // The first. All earlier ones are void.
};
// The shard sends this back once it has acted on all earlier messages.
struct Flush {
  std::optional<Slicing> next;
  std::vector<TableSize> tables;  // On the way back.
};

using Message =
    std::variant<Heartbeat, Lost, Join, Offer, Exited, Printed, Signalled, Leave, Welcome, Spawn, Kill,
                 Dismiss, Assignment, Hello, Failed, Unreachable, Stop, Declare, Call, Probe,
                 // The rest hold for one generation only.
                 Start, Ready, Compute, Computed, Pull, Weights, Passed, Push, EndSlice, Summed, Apply,
                 ApplyWhenSummed, Save, Saved, Flush, Timeline, Assign, Reply, LoopOver, Redraw, CheckFolder,
                 Damaged>;

// Whether a rollback makes it void.
inline bool is_of_one_generation(const Message& message) {
  return message.index() > Message(Probe{}).index();
}

struct Envelope {
  RunId run = 0;
  Peer from;
  Peer to;
  Index sequence = 0;  // Its number on the link, from 0.
  Index generation = 0;
  Index progress = 0;  // Rises while the sender's work goes on.
  Message message;
};

}  // namespace congru
