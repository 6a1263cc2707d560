#pragma once

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/index.h"

namespace congru {

// A free TCP port that the system gives to nobody else while this lives. Nothing listens there, but a program
// that asks for it by number, and sets SO_REUSEADDR as servers do, can.
class ReservedPort {
 public:
  ReservedPort() : socket_(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    const int yes = 1;
    sockaddr_in any{.sin_family = AF_INET};
    auto* const address = reinterpret_cast<sockaddr*>(&any);
    socklen_t size = sizeof any;
    if (::bind(socket_, address, size) == 0 &&
        ::setsockopt(socket_, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes) == 0 &&
        ::getsockname(socket_, address, &size) == 0)
      number_ = ntohs(any.sin_port);
  }
  ReservedPort(const ReservedPort&) = delete;
  ~ReservedPort() {
    if (socket_ >= 0) ::close(socket_);
  }

  // 0 on a host that allows no TCP, where a job can still run.
  Index number() const { return number_; }

 private:
  int socket_;
  Index number_ = 0;
};

}  // namespace congru
