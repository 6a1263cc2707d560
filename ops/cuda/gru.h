#pragma once

#include <map>
#include <memory>
#include <vector>

#include "ops/cuda/descriptors.h"
#include "ops/cuda/products.h"

namespace congru::cuda {

struct GruSetup {
  Device& device;
  Queue& queue;
  const Products& products;
  cudnnHandle_t cudnn;
  GruShape shape;
  Precision precision;
};

// cuDNN's GRU. cuDNN wants all weights in one space of its own layout, and states cell by cell, so both are
// copied on the way in and out. In bfloat16, so are the sequences, and the copies convert.
class CudaGru final : public Gru {
 public:
  explicit CudaGru(const GruSetup& setup);

  void forward(const GruForward& pass) override;
  void backward(const GruForward& pass, const GruBackward& gradients) override;

 private:
  // A run of floats that lies in one piece both in a parameter and in the weight space.
  struct Run {
    Index cell;
    int part;  // In the order of GruCell.
    Range in_parameter;
    Index in_space;
  };

  struct Network {
    DropoutDescriptor no_dropout;
    RnnDescriptor rnn;
  };

  // One shape of batch, as cuDNN knows it. Recorded calls, and their graphs, keep it alive.
  struct Batch {
    std::shared_ptr<const Network> network;
    Sequences sequences;
    bool training = false;
    std::size_t work_bytes = 0;
    std::size_t reserve_bytes = 0;
    bool has_run = false;  // Forward and backward.
  };

  // All that the calls are given. Null is how cuDNN spells an absent state.
  struct Addresses {
    const void* input;
    void* output;
    const void* initial;
    void* final;
    const void* weights;
    void* work;
    void* reserve;
    const void* output_gradient = nullptr;
    const void* final_gradient = nullptr;
    void* input_gradient = nullptr;
    void* initial_gradient = nullptr;
    void* weight_gradients = nullptr;
  };

  void map_weight_space();
  void describe(const GruForward& pass);
  void make_room(const GruForward& pass);
  Addresses addresses_for(const GruForward& pass);
  void call_forward(const Addresses& at, bool fits_a_graph);
  void call_backward(const Addresses& at, bool fits_a_graph);
  // Contiguous values of cuDNN's type in that shape, `offset` of them into `room`.
  Values in_room(const Dense& room, Index offset, ConstMatrix shape) const;
  // A sequence as cuDNN reads or writes it: itself, or its copy in `room`.
  const void* source(ConstMatrix sequence, Dense& room) const {
    return narrow_ ? room.data() : sequence.data;
  }
  void* target(Matrix sequence, Dense& room) const { return narrow_ ? room.data() : sequence.data; }
  void pack(ConstMatrix state, Dense& room);
  void unpack(const Dense& room, Matrix state);

  Device& device_;
  Queue& queue_;
  const Products& products_;
  cudnnHandle_t cudnn_;
  GruShape shape_;
  Precision precision_;
  bool narrow_ = precision_ == Precision::kBf16;
  Index value_bytes_ = narrow_ ? 2 : kFloatBytes;
  std::shared_ptr<const Network> network_;
  // By rows and lanes. They recur.
  std::map<std::pair<Index, Index>, std::shared_ptr<Batch>> full_batches_;
  std::shared_ptr<Batch> other_batch_;
  std::shared_ptr<Batch> batch_;  // Of the last forward pass.
  std::vector<int> lengths_;
  std::vector<Run> runs_;
  std::optional<Index> weights_version_;  // Of those in the weight space.

  std::size_t weight_bytes_ = 0;
  Dense weights_{device_};
  Dense weight_gradients_{device_};
  Dense work_{device_};
  Dense reserve_{device_};
  Dense initial_{device_};
  Dense final_{device_};
  Dense final_gradient_{device_};
  Dense initial_gradient_{device_};
  Dense input_{device_};
  Dense output_{device_};
  Dense input_gradient_{device_};
  Dense output_gradient_{device_};
};

}  // namespace congru::cuda
