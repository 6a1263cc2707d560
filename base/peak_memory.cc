#include "base/peak_memory.h"

#include <malloc.h>

#include <fstream>
#include <string>

namespace congru {

// Not getrusage, whose figure includes that of the process that started this one.
Index peak_memory() {
  std::ifstream status("/proc/self/status");
  Index kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:") status >> kibibytes;
  }
  return kibibytes << 10;
}

void forget_peak_memory() {
  ::malloc_trim(0);
  std::ofstream("/proc/self/clear_refs") << "5";
}

}  // namespace congru
