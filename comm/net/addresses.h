#pragma once

#include <optional>
#include <string>
#include <vector>

#include "job/listen.h"

// Finding an address, of IPv4 or IPv6, at which one host reaches another.

namespace congru {

// Numeric, and empty for an unknown name.
std::vector<std::string> resolve(const std::string& host);
bool is_loopback(const std::string& address);

// This host's addresses, best first: those that `names` resolve to, then those of its other interfaces.
// Loopback is there only if nothing else is.
std::vector<std::string> own_addresses(const std::vector<std::string>& names);
// The address of this host from which its traffic to `host` would leave, or an empty text. Nothing is sent.
std::string address_towards(const std::string& host);

struct Reach {
  std::vector<std::string> answered;  // Numeric, best first.
  std::string failures;               // Such as "10.0.0.1: Connection refused".
  bool refused = false;               // The host is there, and nothing listens.
};

// Tries a TCP connection to all of one host's addresses at once. It returns soon after the first answers.
Reach reach(const std::vector<std::string>& hosts, Index port, double seconds);

}  // namespace congru
