#pragma once

namespace congru {

// Parses the arguments, and runs the command that they name. Returns the exit status, or throws.
int run_command_line(int argc, const char* const* argv);

}  // namespace congru
