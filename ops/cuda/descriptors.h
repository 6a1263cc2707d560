#pragma once

#include <vector>

#include "ops/cuda/check.h"
#include "ops/gpu.h"
#include "ops/gru.h"

// cuDNN's descriptions of a GRU and of its sequences. Making them needs no driver.

namespace congru::cuda {

using DropoutDescriptor = Owned<cudnnDropoutDescriptor_t, cudnnDestroyDropoutDescriptor>;
using RnnDescriptor = Owned<cudnnRNNDescriptor_t, cudnnDestroyRNNDescriptor>;
using DataDescriptor = Owned<cudnnRNNDataDescriptor_t, cudnnDestroyRNNDataDescriptor>;
using TensorDescriptor = Owned<cudnnTensorDescriptor_t, cudnnDestroyTensorDescriptor>;

// `dropout` must outlive the result.
RnnDescriptor describe_gru(const GruShape& shape, Precision precision, cudnnDropoutDescriptor_t dropout);

struct Sequences {
  Index steps = 0;
  std::vector<int> lengths;
  DataDescriptor input;
  DataDescriptor output;
  TensorDescriptor state;  // [cells, lanes, hidden]
};

Sequences describe_sequences(const GruShape& shape, Precision precision, Index steps,
                             std::vector<int> lengths);

}  // namespace congru::cuda
