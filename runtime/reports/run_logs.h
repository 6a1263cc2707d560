#pragma once

#include "base/console.h"
#include "runtime/reports/metrics.h"
#include "runtime/reports/tensorboard.h"

namespace congru {

// What a run folder keeps for scripts and for TensorBoard.
struct RunLogs {
  explicit RunLogs(const RunFolder& folder) : metrics(folder), board(folder.tensorboard()) {}

  void rolled_back(Index step) {
    metrics.rollback(step);
    board.go_back_to(step);
  }
  // The checkpoints and the model are whole, so a failure is only a warning.
  void close(Console& console) {
    const auto close_one = [&](auto& log) {
      try {
        log.close();
      } catch (const Error& error) {
        console.warn(fmt::format("{}; its last lines may be missing", error.what()));
      }
    };
    close_one(metrics);
    close_one(board);
  }

  Metrics metrics;
  TensorBoard board;
};

}  // namespace congru
