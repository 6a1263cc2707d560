#pragma once

#include "ops/collective.h"
#include "ops/device.h"
#include "ops/rendezvous.h"

namespace congru {

// One replica's way to the others. The threads meet before each operation, so a replica that has failed
// leaves none waiting on a GPU; and after it, so none allocates, which can wait for the GPU, while another
// has yet to start its part.
class Link final : public Collective {
 public:
  Link(Index rank, Device& device, Collective& collective, Rendezvous& rendezvous)
      : rank_(rank), device_(device), collective_(collective), rendezvous_(rendezvous) {}

  Index rank() const { return rank_; }
  Device& device() const { return device_; }
  void meet() { rendezvous_.meet(); }

  void all_reduce(std::span<const Matrix> sums) override {
    meet();
    collective_.all_reduce(sums);
    meet();
  }
  void broadcast(Matrix values, Index root) override {
    meet();
    collective_.broadcast(values, root);
    meet();
  }
  // The collective's deadline starts only when every replica's own work is done.
  void finish() override {
    device_.wait();
    meet();
    collective_.finish();
  }

 private:
  Index rank_;
  Device& device_;
  Collective& collective_;
  Rendezvous& rendezvous_;
};

}  // namespace congru
