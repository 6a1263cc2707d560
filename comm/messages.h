#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "comm/blueprint.h"
#include "comm/job.h"
#include "comm/layout.h"
#include "comm/payload.h"
#include "comm/slice.h"
#include "comm/task_id.h"

// Everything that tasks say to each other. A link keeps its order; nothing orders two links.

namespace congru {

// A task to the scheduler.

struct Hello {
  Index pid = 0;
  std::string address;  // Where a server listens.
};
struct Ready {};
struct Heartbeat {};
struct Failed {
  std::string reason;
};

// The scheduler to a task.

struct Start {
  Job job;
  Blueprint blueprint;
  std::string token_folder;
  Index steps_done = 0;
  std::vector<std::string> checkpoint_files;  // Empty at the first start.
  std::vector<Index> shard_of_piece;
  std::vector<std::string> server_addresses;
  std::vector<Index> gpus;  // The task's own. Empty means the CPU.
  Index replicas = 1;
  Index threads = 1;  // Over all replicas.
};
struct Stop {};

// Between the scheduler and a worker.

struct Compute {
  Slice slice;
};
struct Computed {
  Slice slice;
  Score score;
  double seconds = 0;
};

// Between a worker and a server.

struct PieceValues {
  PieceId piece = 0;
  Payload values;
};
struct RowIds {
  ParameterId table = 0;
  std::vector<Index> ids;
};
struct RowValues {
  RowIds rows;
  Payload values;
};

// Answered once the step before `step` is applied.
struct Pull {
  Index step = 0;
  Index ticket = 0;
  bool dense = false;  // Whether the server's dense pieces are wanted.
  std::vector<RowIds> tables;
};
struct Weights {
  Index ticket = 0;
  std::vector<PieceValues> pieces;
  std::vector<Payload> tables;  // In the order asked.
};
// The step is already applied, so the slice is no longer needed.
struct Passed {
  Index ticket = 0;
};
// Part of a slice's gradient. A server gets each of its dense pieces and tables once from every slice.
struct Push {
  Index step = 0;
  Index slice = 0;
  std::variant<PieceValues, RowValues> gradient;
};

// Between the scheduler and a shard.

struct Summed {
  Index step = 0;
  std::vector<double> squares;  // For each of the shard's pieces, in order.
  double seconds = 0;           // Spent on this, and on applying the step before.
};
struct Apply {
  Index step = 0;
  double rate = 0;
  double scale = 0;
};
struct Save {
  Index steps_done = 0;
  std::string path;
};
struct Saved {
  Index steps_done = 0;
  std::string checksum;
};

using Message = std::variant<Hello, Ready, Heartbeat, Failed, Start, Stop, Compute, Computed, Pull, Weights,
                             Passed, Push, Summed, Apply, Save, Saved>;

struct Envelope {
  TaskId from;
  Message message;
};

}  // namespace congru
