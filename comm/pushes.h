#pragma once

#include <vector>

#include "comm/role.h"

namespace congru {

// Turns the parts of a slice's gradient into messages, in which small parts travel together. On the host, a
// message leaves as soon as it is full, and shares the gradient's memory. From a GPU, the parts are copied
// while backward goes on, and each message leaves when its copies have landed.
class Pushes {
 public:
  Pushes(Device& device, Index servers, Outbox& outbox) : device_(device), outbox_(outbox), open_(servers) {}

  void set_attempt(Index attempt) { attempt_ = attempt; }
  Index attempt() const { return attempt_; }
  // `part` gets `values` as its payload. They are contiguous, inside `owner`, and rounded for the wire.
  void add(const Slice& slice, Index server, Gradient part, Wire wire, const Dense& owner,
           ConstMatrix values);
  // After the slice's last part.
  void finish();

 private:
  using Buffer = std::vector<std::byte>;
  struct Bundle {
    Index server = 0;
    Push push;
    std::vector<std::size_t> narrow_parts;
    Index floats = 0;
    Index download = 0;
  };

  void close(Bundle& bundle);
  void send(Bundle& bundle);
  std::shared_ptr<Buffer> next_buffer(std::size_t bytes);

  Device& device_;
  Outbox& outbox_;
  Index attempt_ = 0;
  std::vector<Bundle> open_;  // By server.
  std::vector<Bundle> landing_;
  // Every slice asks for much the same sizes in the same order.
  std::vector<std::shared_ptr<Buffer>> buffers_;
  std::size_t buffers_used_ = 0;
};

}  // namespace congru
