#include "comm/net/addresses.h"

#include <fmt/ranges.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <deque>
#include <memory>
#include <system_error>

#include "base/stopwatch.h"

namespace congru {
namespace {

using Addresses = std::vector<std::string>;
using Answers = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

Answers look_up(const std::string& host, Index port, int type) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = type};
  addrinfo* found = nullptr;
  if (::getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found) != 0) found = nullptr;
  return {found, ::freeaddrinfo};
}

std::string numeric(const sockaddr* address) {
  std::array<char, NI_MAXHOST> text{};
  const socklen_t size = address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  ::getnameinfo(address, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

bool contains(const Addresses& list, const std::string& address) {
  return std::ranges::find(list, address) != list.end();
}

void add_new(Addresses& list, const std::string& address) {
  if (!contains(list, address)) list.push_back(address);
}

Addresses interface_addresses() {
  ifaddrs* first = nullptr;
  ::getifaddrs(&first);
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> release(first, ::freeifaddrs);
  Addresses addresses;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const sockaddr* address = entry->ifa_addr;
    if (address == nullptr || (entry->ifa_flags & IFF_UP) == 0) continue;
    if (address->sa_family != AF_INET && address->sa_family != AF_INET6) continue;
    // A link-local address means nothing without the name of the caller's own interface.
    if (const std::string text = numeric(address); !is_loopback(text) && !text.starts_with("fe80:"))
      add_new(addresses, text);
  }
  return addresses;
}

// A connection that is being made.
class Attempt {
 public:
  Attempt(const std::string& host, Index port, int type) {
    const Answers target = look_up(host, port, type);
    if (!target) return;
    descriptor_ = ::socket(target->ai_family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    error_ = descriptor_ >= 0 && ::connect(descriptor_, target->ai_addr, target->ai_addrlen) == 0 ? 0 : errno;
  }
  Attempt(const Attempt&) = delete;
  ~Attempt() {
    if (descriptor_ >= 0) ::close(descriptor_);
  }

  // 0 once it is made, and EINPROGRESS until that is decided.
  int state(int wait_milliseconds = 0) {
    pollfd polled{descriptor_, POLLOUT, 0};
    socklen_t size = sizeof error_;
    if (error_ == EINPROGRESS && ::poll(&polled, 1, wait_milliseconds) > 0)
      ::getsockopt(descriptor_, SOL_SOCKET, SO_ERROR, &error_, &size);
    return error_;
  }

  std::string own_end() const {
    sockaddr_storage storage{};
    auto* const address = reinterpret_cast<sockaddr*>(&storage);
    socklen_t size = sizeof storage;
    return error_ == 0 && ::getsockname(descriptor_, address, &size) == 0 ? numeric(address) : "";
  }

 private:
  int descriptor_ = -1;
  int error_ = EHOSTUNREACH;
};

// Many hosts have the same private address, such as Docker's. One that this host has too leads back here,
// which is right only if the other host is this one.
void drop_own_unless_all_are(Addresses& addresses) {
  const Addresses own = interface_addresses();
  const auto is_own = [&](const std::string& address) {
    return is_loopback(address) || contains(own, address);
  };
  if (!std::ranges::all_of(addresses, is_own)) std::erase_if(addresses, is_own);
}

}  // namespace

Addresses resolve(const std::string& host) {
  Addresses addresses;
  const Answers found = look_up(host, 0, SOCK_STREAM);
  for (const addrinfo* entry = found.get(); entry != nullptr; entry = entry->ai_next)
    add_new(addresses, numeric(entry->ai_addr));
  return addresses;
}

bool is_loopback(const std::string& address) { return address.starts_with("127.") || address == "::1"; }

Addresses own_addresses(const std::vector<std::string>& names) {
  const Addresses all = interface_addresses();
  Addresses ordered;
  for (const std::string& name : names) {
    for (const std::string& address : resolve(name)) {
      if (contains(all, address)) add_new(ordered, address);
    }
  }
  for (const std::string& address : all) add_new(ordered, address);
  return ordered.empty() ? Addresses{"127.0.0.1"} : ordered;
}

std::string address_towards(const std::string& host) {
  constexpr Index kAnyPort = 9;
  return Attempt(host, kAnyPort, SOCK_DGRAM).own_end();
}

Reach reach(const std::vector<std::string>& hosts, Index port, double seconds) {
  // For a better address to answer too.
  constexpr double kGraceSeconds = 0.25;
  Addresses addresses;
  std::vector<std::string> failures;
  for (const std::string& host : hosts) {
    const Addresses found = resolve(host);
    if (found.empty()) failures.push_back(host + ": there is no such name");
    for (const std::string& address : found) add_new(addresses, address);
  }
  drop_own_unless_all_are(addresses);
  std::deque<Attempt> calls;
  for (const std::string& address : addresses) calls.emplace_back(address, port, SOCK_STREAM);

  for (const Stopwatch watch; watch.seconds() < seconds;) {
    const auto best = std::ranges::find_if(
        calls, [](Attempt& call) { return call.state() == 0 || call.state() == EINPROGRESS; });
    if (best == calls.end() || best->state(10) == 0) break;
    if (std::ranges::any_of(calls, [](Attempt& call) { return call.state() == 0; }))
      seconds = std::min(seconds, watch.seconds() + kGraceSeconds);
  }
  Reach result;
  for (std::size_t at = 0; at < calls.size(); ++at) {
    const int state = calls[at].state();
    result.refused |= state == ECONNREFUSED;
    if (state == 0) result.answered.push_back(addresses[at]);
    if (state != 0) {
      failures.push_back(
          fmt::format("{}: {}", with_port(addresses[at], port),
                      state == EINPROGRESS ? "no answer" : std::generic_category().message(state)));
    }
  }
  result.failures = fmt::format("{}", fmt::join(failures, "; "));
  return result;
}

}  // namespace congru
