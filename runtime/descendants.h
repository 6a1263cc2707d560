#pragma once

#include <sys/types.h>

#include <string>

// The processes that a rank has started, however many parents lie between, and in whatever session they are.
// They are found by a variable in their environment, which leaves the rank in the terminal's process group.

namespace congru {

// "NAME=value", for a rank's environment. No other process has it.
std::string new_mark();
void kill_marked(const std::string& mark);
// In the process that is to become the rank: leaves one behind that does this if the agent is killed.
void kill_marked_after(pid_t agent);

}  // namespace congru
