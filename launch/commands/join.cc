#include "launch/commands/commands.h"

namespace congru {

int join_command(const JoinOptions& options, Signals& signals) {
  Console console;
  return run_agent(options, signals, console);
}

}  // namespace congru
