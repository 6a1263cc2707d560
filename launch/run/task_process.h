#pragma once

#include <string>
#include <vector>

#include "comm/task_id.h"
#include "ops/file.h"

namespace congru {

// The hidden command by which `congru train` starts its workers and servers.
constexpr const char* kTaskCommand = "task";

struct TaskOptions {
  std::string name;
  std::string socket_folder;
  Index parent = 0;
};

std::vector<std::string> task_command_line(TaskId task, const Path& socket_folder);
std::string socket_address(const Path& socket_folder, TaskId task);
// "worker-0", for a file's name.
std::string file_stem(TaskId task);

// The whole life of such a process. Returns its exit status.
int run_task(const TaskOptions& options);

}  // namespace congru
