#pragma once

#include <vector>

#include "base/file.h"
#include "job/hosts.h"

namespace congru {

// One name a line, as Open MPI, MPICH and PBS write them. Counts of slots and repeats are ignored. Anything
// else is a UsageError with its line.
std::vector<Host> read_host_file(const Path& path);

}  // namespace congru
