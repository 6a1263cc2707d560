#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "ops/gru.h"

namespace congru::cuda {

// Gives each batch to one of two GRUs, by its number of lanes. The second is made when it is first needed.
class GruByBatch final : public Gru {
 public:
  GruByBatch(std::unique_ptr<Gru> for_few, Index most_lanes,
             std::function<std::unique_ptr<Gru>()> make_for_many)
      : for_few_(std::move(for_few)), most_lanes_(most_lanes), make_for_many_(std::move(make_for_many)) {}

  void forward(const GruForward& pass) override { gru_for(pass).forward(pass); }
  void backward(const GruForward& pass, const GruBackward& gradients) override {
    gru_for(pass).backward(pass, gradients);
  }

 private:
  Gru& gru_for(const GruForward& pass) {
    if (pass.lanes <= most_lanes_) return *for_few_;
    if (!for_many_) for_many_ = make_for_many_();
    return *for_many_;
  }

  std::unique_ptr<Gru> for_few_;
  Index most_lanes_;
  std::function<std::unique_ptr<Gru>()> make_for_many_;
  std::unique_ptr<Gru> for_many_;
};

}  // namespace congru::cuda
