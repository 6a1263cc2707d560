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
  void meet() {
    then_meet([] {});
  }

  void all_reduce(std::span<const Matrix> sums) override {
    meet();
    then_meet([&] { collective_.all_reduce(sums); });
  }
  void broadcast(std::span<const Broadcast> broadcasts) override {
    meet();
    then_meet([&] { collective_.broadcast(broadcasts); });
  }
  // The collective's deadline starts only when every replica's own work is done.
  void finish() override {
    then_meet([&] { device_.wait(); });
    collective_.finish();
  }
  void abort() noexcept override { collective_.abort(); }

 private:
  // It aborts before anything is unwound, since freeing memory would wait for an operation that cannot end.
  template <class Action>
  void then_meet(const Action& action) {
    try {
      action();
      rendezvous_.meet();
    } catch (...) {
      abort();
      throw;
    }
  }

  Index rank_;
  Device& device_;
  Collective& collective_;
  Rendezvous& rendezvous_;
};

}  // namespace congru
