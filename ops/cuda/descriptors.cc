#include "ops/cuda/descriptors.h"

#include <array>

namespace congru::cuda {
namespace {

cudnnDataType_t type_of(Precision precision) {
  return precision == Precision::kBf16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_FLOAT;
}

// On floats, the default allows TF32.
cudnnMathType_t math_of(Precision precision) {
  return std::array{CUDNN_FMA_MATH, CUDNN_DEFAULT_MATH, CUDNN_TENSOR_OP_MATH}.at(
      static_cast<std::size_t>(precision));
}

DataDescriptor describe_data(Precision precision, Index steps, const std::vector<int>& lengths, Index width) {
  auto data = created<DataDescriptor>(cudnnCreateRNNDataDescriptor, "cudnnCreateRNNDataDescriptor");
  // Without a fill, the output at padding would be undefined. Zero has the same bytes in both types.
  float fill = 0;
  check(cudnnSetRNNDataDescriptor(data.get(), type_of(precision), CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_UNPACKED,
                                  static_cast<int>(steps), static_cast<int>(lengths.size()),
                                  static_cast<int>(width), lengths.data(), &fill),
        "cudnnSetRNNDataDescriptor");
  return data;
}

}  // namespace

RnnDescriptor describe_gru(const GruShape& shape, Precision precision, cudnnDropoutDescriptor_t dropout) {
  auto rnn = created<RnnDescriptor>(cudnnCreateRNNDescriptor, "cudnnCreateRNNDescriptor");
  const auto hidden = static_cast<int>(shape.hidden);
  // A projection as wide as the state means none.
  check(cudnnSetRNNDescriptor_v8(rnn.get(), CUDNN_RNN_ALGO_STANDARD, CUDNN_GRU, CUDNN_RNN_DOUBLE_BIAS,
                                 shape.bidirectional ? CUDNN_BIDIRECTIONAL : CUDNN_UNIDIRECTIONAL,
                                 CUDNN_LINEAR_INPUT, type_of(precision), CUDNN_DATA_FLOAT, math_of(precision),
                                 static_cast<int>(shape.input), hidden, hidden,
                                 static_cast<int>(shape.layers), dropout, CUDNN_RNN_PADDED_IO_ENABLED),
        "cudnnSetRNNDescriptor_v8");
  return rnn;
}

Sequences describe_sequences(const GruShape& shape, Precision precision, Index steps,
                             std::vector<int> lengths) {
  Sequences sequences{
      .steps = steps,
      .input = describe_data(precision, steps, lengths, shape.input),
      .output = describe_data(precision, steps, lengths, shape.output()),
      .state = created<TensorDescriptor>(cudnnCreateTensorDescriptor, "cudnnCreateTensorDescriptor")};
  const auto lanes = static_cast<int>(lengths.size());
  const auto hidden = static_cast<int>(shape.hidden);
  const std::array extents{static_cast<int>(shape.cells()), lanes, hidden};
  const std::array strides{lanes * hidden, hidden, 1};
  check(cudnnSetTensorNdDescriptor(sequences.state.get(), type_of(precision), 3, extents.data(),
                                   strides.data()),
        "cudnnSetTensorNdDescriptor");
  sequences.lengths = std::move(lengths);
  return sequences;
}

}  // namespace congru::cuda
