#pragma once

#include <string>
#include <vector>

#include "job/task_id.h"

namespace congru {

// The hidden command by which an agent starts a worker or a server. Its Assignment is on standard input.
constexpr const char* kTaskCommand = "task";

// "worker-0", for a file's name.
std::string file_stem(TaskId task);

// The whole life of such a process. Returns its exit status. A rank becomes `rank_command`.
int run_task(const std::vector<std::string>& rank_command);

}  // namespace congru
