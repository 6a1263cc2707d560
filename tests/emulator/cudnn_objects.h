#pragma once

#include <cudnn.h>

#include <optional>

#include "tests/emulator/machine.h"
#include "tests/emulator/numbers.h"

// The handles and descriptors of the stand-in for cuDNN.

namespace congru::emulator {

struct CudnnHandle {
  int gpu = 0;
  cudaStream_t stream = nullptr;
};

struct DropoutDescription {
  bool set = false;
};

struct TensorDescription {
  cudnnDataType_t type = CUDNN_DATA_FLOAT;
  std::vector<int> extents;
  std::vector<int> strides;

  bool operator==(const TensorDescription&) const = default;
};

struct RnnDescription {
  bool padded_io = false;
  cudnnDataType_t type = CUDNN_DATA_FLOAT;
  cudnnMathType_t math = CUDNN_FMA_MATH;
  int input = 0;
  int hidden = 0;
  int layers = 0;
  int directions = 0;
  cudnnDropoutDescriptor_t dropout = nullptr;

  int pseudo_layers() const { return layers * directions; }
  Format format() const { return type == CUDNN_DATA_BFLOAT16 ? Format::kBfloat16 : Format::kFloat; }
};

struct DataDescription {
  cudnnDataType_t type = CUDNN_DATA_FLOAT;
  cudnnRNNDataLayout_t layout = CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_UNPACKED;
  int steps = 0;
  int width = 0;
  std::vector<int> lengths;
  std::optional<float> fill;
};

struct CudnnObjects {
  Handles<cudnnHandle_t, CudnnHandle> handles{"cuDNN handle"};
  Handles<cudnnDropoutDescriptor_t, DropoutDescription> dropouts{"dropout descriptor"};
  Handles<cudnnTensorDescriptor_t, TensorDescription> tensors{"tensor descriptor"};
  Handles<cudnnRNNDescriptor_t, RnnDescription> rnns{"RNN descriptor"};
  Handles<cudnnRNNDataDescriptor_t, DataDescription> data{"RNN data descriptor"};
  std::string last_error;

  // It must be of the current GPU.
  CudnnHandle& own_handle(cudnnHandle_t handle) const;
  // It must be set, and its dropout descriptor must still exist.
  const RnnDescription& rnn(cudnnRNNDescriptor_t handle) const;
  // For what a correct program may be told.
  cudnnStatus_t refuse(cudnnStatus_t status, std::string reason) {
    last_error = std::move(reason);
    return status;
  }
};

CudnnObjects& cudnn();

// Where the weights lie in the weight space, in bytes. Only cudnnGetRNNWeightParams may tell a program that,
// so this has gaps, and an order of its own.
struct WeightSpace {
  struct Part {
    std::size_t offset = 0;
    std::size_t size = 0;
  };
  struct Linear {
    Part matrix;
    Part bias;
  };

  explicit WeightSpace(const RnnDescription& rnn);

  std::vector<std::array<Linear, 6>> parts;  // By pseudo-layer and linLayerID.
  std::size_t size = 0;
};

}  // namespace congru::emulator
