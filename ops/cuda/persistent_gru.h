#pragma once

#include <vector>

#include "ops/cuda/products.h"
#include "ops/cuda/recurrence.h"

namespace congru::cuda {

// A GRU whose layers each take one product for all their inputs, and one persistent kernel for all their
// steps. Backward forms the weights' gradients afterwards, as products over all steps.
class PersistentGru final : public Gru {
 public:
  // `teams` is from `resident_teams`, and not 0.
  PersistentGru(Device& device, Queue& queue, Products& products, const GruShape& shape, Index teams);

  void forward(const GruForward& pass) override;
  void backward(const GruForward& pass, const GruBackward& gradients) override;

 private:
  // See Recurrence.
  struct Layer {
    Dense gates;
    Dense earlier_states;
    Dense recurrent_candidates;
    Dense output;  // The last layer writes to the pass's own.
    Dense input_room;
    Values input;  // As the products read it.
  };

  struct FactorRooms {
    Dense weight;
    Dense of_inputs;
    Dense of_states;
    Dense states;
  };

  // Sizes the layer's buffers for that pass.
  Recurrence recurrence_of(const GruForward& pass, Index layer);
  ConstMatrix input_of(const GruForward& pass, Index layer) const;
  // One direction's rows of a buffer that has `cols` real columns, with the padding that products want.
  Matrix padded(Dense& buffer, Index direction, Index cols) const;
  Values input_weight(const GruForward& pass, Index layer, Index direction);
  void copy_bias_gradients(ConstMatrix parts, std::span<const GruCell<float>> cells);
  Range state_of(Index layer) const { return {layer * shape_.output(), shape_.output()}; }

  Device& device_;
  Queue& queue_;
  Products& products_;
  GruShape shape_;
  Index teams_;
  std::vector<Layer> layers_;
  Dense recurrent_gradients_{device_};
  Dense bias_parts_{device_};
  Dense bias_sums_{device_};
  std::vector<FactorRooms> rooms_;  // By direction.
  std::vector<Products::OfFactors> layer_products_;
  Dense between_layers_{device_};  // The gradient there.
};

}  // namespace congru::cuda
