#include "comm/net/socket_tuning.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <string_view>

namespace congru {
namespace {

// A Unix socket's buffer does not grow as TCP's does, so its writer would sleep several times in each piece.
void widen_buffer(int connection) {
  constexpr int kBufferBytes = 1 << 20;
  ::setsockopt(connection, SOL_SOCKET, SO_SNDBUF, &kBufferBytes, sizeof kBufferBytes);
}

// BBR paces each connection by the share that it last had of the link. In a step's bursts those shares keep
// changing, so the last connections of a burst crawl along an empty link. Any user may choose Reno.
void avoid_bbr(int connection) {
  std::array<char, 16> name{};
  socklen_t size = name.size() - 1;
  if (::getsockopt(connection, IPPROTO_TCP, TCP_CONGESTION, name.data(), &size) != 0 ||
      !std::string_view(name.data()).starts_with("bbr"))
    return;
  constexpr std::string_view kReno = "reno";
  ::setsockopt(connection, IPPROTO_TCP, TCP_CONGESTION, kReno.data(), kReno.size());
}

}  // namespace

void tune_for_tensors(int connection) {
  int domain = AF_UNSPEC;
  socklen_t size = sizeof domain;
  if (::getsockopt(connection, SOL_SOCKET, SO_DOMAIN, &domain, &size) != 0) return;
  domain == AF_UNIX ? widen_buffer(connection) : avoid_bbr(connection);
}

}  // namespace congru
