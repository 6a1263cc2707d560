#pragma once

#include <map>
#include <vector>

#include "ops/cuda/descriptors.h"
#include "ops/cuda/graphs.h"
#include "ops/dense.h"

namespace congru::cuda {

struct GruSetup {
  Device& device;
  Stream& stream;
  FastPaths& fast_paths;
  cudnnHandle_t cudnn;
  GruShape shape;
  Precision precision;
};

// cuDNN's GRU. cuDNN wants all weights in one space of its own layout, and states cell by cell, so both are
// copied on the way in and out. In bfloat16, so are the sequences, and the copies convert.
// Training on full lanes can replay all that as one graph forward and one backward.
class CudaGru final : public Gru {
 public:
  explicit CudaGru(const GruSetup& setup);
  ~CudaGru() override { stream_.make_current_for_cleanup(); }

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

  // One shape of batch, as cuDNN knows it.
  struct Batch {
    Sequences sequences;
    bool training = false;
    std::size_t work_bytes = 0;
    std::size_t reserve_bytes = 0;
  };

  void map_weight_space();
  void describe(const GruForward& pass);
  // Sizes every buffer of both passes, so that none moves while a graph is captured.
  void make_room(const GruForward& pass);
  void run_forward(const GruForward& pass);
  void run_backward(const GruForward& pass, const GruBackward& gradients);
  void set_key(const GruForward& pass);
  // Between floats and contiguous values of cuDNN's type, `offset` of those into `room`.
  void store(ConstMatrix from, Dense& room, Index offset);
  void fetch(const Dense& room, Index offset, Matrix to);
  // A sequence as cuDNN reads or writes it: itself, or its copy in `room`.
  const void* given(ConstMatrix sequence, Dense& room);
  void* target(Matrix sequence, Dense& room) const { return narrow_ ? room.data() : sequence.data; }
  // Null for an absent state, which is how cuDNN spells it.
  void* packed(ConstMatrix state, Dense& room);
  void unpack(const Dense& room, Matrix state);

  Device& device_;
  Stream& stream_;
  cudnnHandle_t cudnn_;
  GruShape shape_;
  Precision precision_;
  bool narrow_ = precision_ == Precision::kBf16;
  Index value_bytes_ = narrow_ ? 2 : kFloatBytes;
  DropoutDescriptor no_dropout_;
  RnnDescriptor rnn_;
  // By rows and lanes. They recur, and their graphs need their descriptors.
  std::map<std::pair<Index, Index>, Batch> full_batches_;
  Batch other_batch_;
  const Batch* batch_ = nullptr;  // Of the last forward pass.
  std::vector<int> lengths_;
  std::vector<Run> runs_;
  Graphs::Key key_;

  std::size_t weight_bytes_ = 0;
  Dense weights_;
  Dense weight_gradients_;
  Dense work_;
  Dense reserve_;
  Dense initial_;
  Dense final_;  // In backward, its gradient.
  Dense initial_gradient_;
  Dense input_{device_};
  Dense output_{device_};
  Dense input_gradient_{device_};
  Dense output_gradient_{device_};
  Graphs graphs_;
};

}  // namespace congru::cuda
