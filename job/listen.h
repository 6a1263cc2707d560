#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/index.h"

namespace congru {

// Where the scheduler listens. An empty host is every interface, and port 0 is one of the job's ports.
struct Listen {
  std::string host;
  Index port = 0;
};

// "host:7000" or "[::1]:7000".
std::string with_port(const std::string& host, Index port);
// Also takes a host or a port alone. Nothing if it is none of these.
std::optional<Listen> split_port(std::string_view text);

}  // namespace congru
