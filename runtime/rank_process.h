#pragma once

#include <optional>
#include <string>
#include <vector>

#include "comm/messages/messages.h"

// How a task's Assignment reaches the Store in a user's program, also through a script that starts that.

namespace congru {

// Replaces this process, whose standard input is its Assignment.
[[noreturn]] void become_rank(Index rank, const RankSetup& setup, std::vector<std::string> command);

// As the rank's own process numbers them.
std::vector<int> own_gpus(const RankSetup& setup);

// Nothing in a program that was started by itself. A second call in one process is a UsageError.
std::optional<Envelope> take_rank_assignment();

}  // namespace congru
