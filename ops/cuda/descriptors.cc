#include "ops/cuda/descriptors.h"

#include <array>

namespace congru::cuda {
namespace {

DataDescriptor describe_data(Index steps, const std::vector<int>& lengths, Index width) {
  auto data = created<DataDescriptor>(cudnnCreateRNNDataDescriptor, "cudnnCreateRNNDataDescriptor");
  // Without a fill, the output at padding would be undefined.
  float fill = 0;
  check(cudnnSetRNNDataDescriptor(data.get(), CUDNN_DATA_FLOAT, CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_UNPACKED,
                                  static_cast<int>(steps), static_cast<int>(lengths.size()),
                                  static_cast<int>(width), lengths.data(), &fill),
        "cudnnSetRNNDataDescriptor");
  return data;
}

}  // namespace

RnnDescriptor describe_gru(const GruShape& shape, cudnnDropoutDescriptor_t dropout) {
  auto rnn = created<RnnDescriptor>(cudnnCreateRNNDescriptor, "cudnnCreateRNNDescriptor");
  const auto hidden = static_cast<int>(shape.hidden);
  // The default math would allow TF32. A projection as wide as the state means none.
  check(cudnnSetRNNDescriptor_v8(rnn.get(), CUDNN_RNN_ALGO_STANDARD, CUDNN_GRU, CUDNN_RNN_DOUBLE_BIAS,
                                 shape.bidirectional ? CUDNN_BIDIRECTIONAL : CUDNN_UNIDIRECTIONAL,
                                 CUDNN_LINEAR_INPUT, CUDNN_DATA_FLOAT, CUDNN_DATA_FLOAT, CUDNN_FMA_MATH,
                                 static_cast<int>(shape.input), hidden, hidden,
                                 static_cast<int>(shape.layers), dropout, CUDNN_RNN_PADDED_IO_ENABLED),
        "cudnnSetRNNDescriptor_v8");
  return rnn;
}

Sequences describe_sequences(const GruShape& shape, Index steps, std::vector<int> lengths) {
  Sequences sequences{
      .steps = steps,
      .input = describe_data(steps, lengths, shape.input),
      .output = describe_data(steps, lengths, shape.output()),
      .state = created<TensorDescriptor>(cudnnCreateTensorDescriptor, "cudnnCreateTensorDescriptor")};
  const auto lanes = static_cast<int>(lengths.size());
  const auto hidden = static_cast<int>(shape.hidden);
  const std::array extents{static_cast<int>(shape.cells()), lanes, hidden};
  const std::array strides{lanes * hidden, hidden, 1};
  check(
      cudnnSetTensorNdDescriptor(sequences.state.get(), CUDNN_DATA_FLOAT, 3, extents.data(), strides.data()),
      "cudnnSetTensorNdDescriptor");
  sequences.lengths = std::move(lengths);
  return sequences;
}

}  // namespace congru::cuda
