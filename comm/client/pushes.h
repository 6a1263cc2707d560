#pragma once

#include <vector>

#include "comm/messages/role.h"

namespace congru {

// Turns the parts of a gradient into messages, in which small parts travel together. On the host, a message
// leaves as soon as it is full, and shares the gradient's memory. From a GPU, the parts are copied while
// backward goes on, and each message leaves when its copies have landed.
class Pushes {
 public:
  // The last messages go to `first_server` first, so that not all workers begin with the same.
  Pushes(Device& device, Index servers, Index first_server, Outbox& outbox);

  // A node of comm/messages/tree_sum.h, and its place among those that are sent together.
  struct Node {
    const Compute& compute;
    Range slices;
    std::size_t place = 0;
  };
  // `part` gets `values` as its payload. They are contiguous, inside `owner`, and rounded for the wire.
  void add(const Node& node, Index server, Gradient part, Wire wire, const Dense& owner, ConstMatrix values);
  // Waits for the full messages to land, and sends them.
  void send_full();
  // After the last part.
  void finish();

 private:
  using Buffer = std::vector<std::byte>;
  struct Packing {
    std::size_t part;
    Wire wire;
    Index rows;
    Index cols;
  };
  struct Bundle {
    Index server = 0;
    Push push;
    std::vector<Packing> packings;
    Index floats = 0;
    Index download = 0;
  };

  void close(Bundle& bundle);
  void send(Bundle& bundle);
  std::shared_ptr<Buffer> next_buffer(std::size_t bytes);

  Device& device_;
  Outbox& outbox_;
  Index servers_;
  Index first_server_;
  std::vector<bool> is_near_;              // By server.
  std::vector<std::vector<Bundle>> open_;  // By the node's place, and then by server.
  std::vector<Bundle> landing_;
  // Every slice asks for much the same sizes in the same order.
  std::vector<std::shared_ptr<Buffer>> buffers_;
  std::size_t buffers_used_ = 0;
};

}  // namespace congru
