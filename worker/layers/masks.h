#pragma once

#include "ops/device.h"

namespace congru {

// A slice's dropout, which a default one switches off. Backward applies the same site to the gradient.
class Masks {
 public:
  Masks() = default;
  Masks(double rate, Index seed, Index step, Range lanes)
      : dropout_{static_cast<float>(rate), static_cast<std::uint32_t>(seed), 0, step, lanes} {}

  bool active() const { return dropout_.rate > 0; }

  // For a further layer, whose own sites count from 0.
  Masks from_site(Index first) const {
    Masks shifted = *this;
    shifted.dropout_.site += static_cast<std::uint32_t>(first);
    return shifted;
  }

  void apply(Device& device, Index site, ConstMatrix in, Matrix out) const {
    Dropout dropout = dropout_;
    dropout.site += static_cast<std::uint32_t>(site);
    if (active()) device.dropout(dropout, in, out);
  }

 private:
  Dropout dropout_;
};

}  // namespace congru
