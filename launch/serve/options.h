#pragma once

#include <string>

#include "base/index.h"

namespace congru {

struct ServeOptions {
  std::string host = "127.0.0.1";
  int port = 8501;
  std::string name;
  Index most_bytes = 4 << 20;  // Of a request's body.
  Index most_waiting = 4096;   // Instances.
};

}  // namespace congru
