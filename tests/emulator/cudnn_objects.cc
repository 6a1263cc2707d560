#include "tests/emulator/cudnn_objects.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace congru::emulator {
namespace {

void require_emulated(cudnnDataType_t type) {
  require(type == CUDNN_DATA_FLOAT || type == CUDNN_DATA_BFLOAT16, "only float and bfloat16 are emulated");
}

template <class Handle, class Object>
cudnnStatus_t create(Handles<Handle, Object>& all, Handle* handle, const char* name = __builtin_FUNCTION()) {
  const Call call(name);
  *handle = all.add();
  return CUDNN_STATUS_SUCCESS;
}

template <class Handle, class Object>
cudnnStatus_t destroy(Handles<Handle, Object>& all, Handle handle, const char* name = __builtin_FUNCTION()) {
  const Call call(name);
  all.remove(handle);
  return CUDNN_STATUS_SUCCESS;
}

}  // namespace

CudnnObjects& cudnn() {
  // NOLINTNEXTLINE(*-non-const-global-variables): NVIDIA's interfaces keep their state in the process.
  static auto* const objects = new CudnnObjects;
  return *objects;
}

CudnnHandle& CudnnObjects::own_handle(cudnnHandle_t handle) const {
  CudnnHandle& found = *handles.at(handle);
  require(found.gpu == machine().current_gpu(), "the handle is of GPU {}, but GPU {} is current", found.gpu,
          machine().current_gpu());
  return found;
}

const RnnDescription& CudnnObjects::rnn(cudnnRNNDescriptor_t handle) const {
  const RnnDescription& found = *rnns.at(handle);
  require(found.layers > 0, "the RNN descriptor is not set");
  require(dropouts.at(found.dropout)->set, "the dropout descriptor is not set");
  return found;
}

WeightSpace::WeightSpace(const RnnDescription& rnn) : parts(rnn.pseudo_layers()) {
  const auto next = [&](std::size_t count) {
    const Part part{size, count * rnn.hidden * bytes_of(rnn.format())};
    size += (part.size + 15) / 16 * 16;
    return part;
  };
  for (int cell = 0; cell < rnn.pseudo_layers(); ++cell) {
    const int inputs = cell < rnn.directions ? rnn.input : rnn.directions * rnn.hidden;
    for (const int id : {3, 4, 5, 0, 1, 2}) parts[cell][id].matrix = next(id < 3 ? inputs : rnn.hidden);
  }
  for (auto& cell : parts) {
    for (Linear& linear : cell) linear.bias = next(1);
  }
}

extern "C" {

std::size_t cudnnGetVersion() {
  const Call call;
  return machine().settings.cudnn;
}

const char* cudnnGetErrorString(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_NOT_SUPPORTED) return "CUDNN_STATUS_NOT_SUPPORTED";
  return status == CUDNN_STATUS_BAD_PARAM ? "CUDNN_STATUS_BAD_PARAM" : "CUDNN_STATUS_EXECUTION_FAILED";
}

void cudnnGetLastErrorString(char* message, std::size_t size) {
  const Call call;
  message[std::exchange(cudnn().last_error, "").copy(message, size - 1)] = '\0';
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  const Call call;
  machine().forbid_during_capture();
  const char* const workspace = std::getenv("CUBLAS_WORKSPACE_CONFIG");
  machine().log(
      fmt::format("cuDNN handle with CUBLAS_WORKSPACE_CONFIG={}", workspace != nullptr ? workspace : ""));
  *handle = cudnn().handles.add(std::make_shared<CudnnHandle>(CudnnHandle{machine().current_gpu()}));
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  const Call call;
  machine().forbid_during_capture();
  cudnn().own_handle(handle);
  cudnn().handles.remove(handle);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  const Call call;
  machine().own_stream(stream);
  cudnn().own_handle(handle).stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnCreateDropoutDescriptor(cudnnDropoutDescriptor_t* made) {
  return create(cudnn().dropouts, made);
}
cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t* made) {
  return create(cudnn().tensors, made);
}
cudnnStatus_t cudnnCreateRNNDescriptor(cudnnRNNDescriptor_t* made) { return create(cudnn().rnns, made); }
cudnnStatus_t cudnnCreateRNNDataDescriptor(cudnnRNNDataDescriptor_t* made) {
  return create(cudnn().data, made);
}
cudnnStatus_t cudnnDestroyDropoutDescriptor(cudnnDropoutDescriptor_t old) {
  return destroy(cudnn().dropouts, old);
}
cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t old) {
  return destroy(cudnn().tensors, old);
}
cudnnStatus_t cudnnDestroyRNNDescriptor(cudnnRNNDescriptor_t old) { return destroy(cudnn().rnns, old); }
cudnnStatus_t cudnnDestroyRNNDataDescriptor(cudnnRNNDataDescriptor_t old) {
  return destroy(cudnn().data, old);
}

cudnnStatus_t cudnnSetDropoutDescriptor(cudnnDropoutDescriptor_t dropout, cudnnHandle_t handle, float rate,
                                        void* /*states*/, std::size_t /*state_bytes*/,
                                        unsigned long long /*seed*/) {
  const Call call;
  cudnn().own_handle(handle);
  require(rate == 0, "cuDNN's own dropout is not emulated");
  cudnn().dropouts.at(dropout)->set = true;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorDescriptor_t tensor, cudnnDataType_t type, int rank,
                                         const int extents[], const int strides[]) {
  const Call call;
  require_emulated(type);
  require(rank >= 1 && rank <= CUDNN_DIM_MAX, "a tensor cannot have {} dimensions", rank);
  require(*std::min_element(extents, extents + rank) > 0 && *std::min_element(strides, strides + rank) > 0,
          "extents and strides must be positive");
  *cudnn().tensors.at(tensor) = {type, {extents, extents + rank}, {strides, strides + rank}};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetTensorNdDescriptor(cudnnTensorDescriptor_t handle, int rank_wanted,
                                         cudnnDataType_t* type, int* rank, int extents[], int strides[]) {
  const Call call;
  const TensorDescription& tensor = *cudnn().tensors.at(handle);
  *type = tensor.type;
  *rank = static_cast<int>(tensor.extents.size());
  std::copy_n(tensor.extents.begin(), std::min(*rank, rank_wanted), extents);
  std::copy_n(tensor.strides.begin(), std::min(*rank, rank_wanted), strides);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetRNNDescriptor_v8(cudnnRNNDescriptor_t rnn, cudnnRNNAlgo_t algorithm,
                                       cudnnRNNMode_t cell, cudnnRNNBiasMode_t bias,
                                       cudnnDirectionMode_t direction, cudnnRNNInputMode_t input_mode,
                                       cudnnDataType_t type, cudnnDataType_t precision, cudnnMathType_t math,
                                       std::int32_t input, std::int32_t hidden, std::int32_t projection,
                                       std::int32_t layers, cudnnDropoutDescriptor_t dropout,
                                       std::uint32_t flags) {
  const Call call;
  require_emulated(type);
  require(cell == CUDNN_GRU && bias == CUDNN_RNN_DOUBLE_BIAS && input_mode == CUDNN_LINEAR_INPUT &&
              algorithm == CUDNN_RNN_ALGO_STANDARD && math != CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION,
          "this kind of RNN is not emulated");
  require(precision == CUDNN_DATA_FLOAT, "both types need float as the math precision");
  require(input > 0 && hidden > 0 && layers > 0, "the sizes must be positive");
  require(projection == hidden, "a GRU's projSize must equal its hiddenSize");
  if (type == CUDNN_DATA_BFLOAT16 && machine().settings.cudnn < 91300)
    return cudnn().refuse(CUDNN_STATUS_NOT_SUPPORTED, "bfloat16 needs cuDNN 9.13");
  *cudnn().rnns.at(rnn) = {.padded_io = (flags & CUDNN_RNN_PADDED_IO_ENABLED) != 0,
                           .type = type,
                           .math = math,
                           .input = input,
                           .hidden = hidden,
                           .layers = layers,
                           .directions = direction == CUDNN_BIDIRECTIONAL ? 2 : 1,
                           .dropout = dropout};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetRNNDataDescriptor(cudnnRNNDataDescriptor_t handle, cudnnDataType_t type,
                                        cudnnRNNDataLayout_t layout, int steps, int batch, int width,
                                        const int lengths[], void* fill) {
  const Call call;
  require_emulated(type);
  require(layout != CUDNN_RNN_DATA_LAYOUT_BATCH_MAJOR_UNPACKED, "the batch-major layout is not emulated");
  require(steps > 0 && batch > 0 && width > 0, "the sizes must be positive");
  if (lengths == nullptr) misuse("the lengths are missing");
  if (steps > 65535) return cudnn().refuse(CUDNN_STATUS_BAD_PARAM, "maxSeqLength is above 65535");
  DataDescription data{type, layout, steps, width, {lengths, lengths + batch}};
  require(std::ranges::min(data.lengths) >= 0 && std::ranges::max(data.lengths) <= steps,
          "a length is outside 0 to maxSeqLength");
  require(layout != CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED ||
              (std::ranges::is_sorted(data.lengths, std::greater{}) && lengths[0] == steps &&
               data.lengths.back() > 0),
          "packed lengths must descend from maxSeqLength, and stay above 0");
  const Format format = type == CUDNN_DATA_FLOAT ? Format::kFloat : Format::kBfloat16;
  if (fill != nullptr) data.fill = decode({static_cast<const std::byte*>(fill), bytes_of(format)}, format)[0];
  *cudnn().data.at(handle) = std::move(data);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetRNNWeightSpaceSize(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn, std::size_t* size) {
  const Call call;
  cudnn().own_handle(handle);
  *size = WeightSpace(cudnn().rnn(rnn)).size;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetRNNWeightParams(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn_handle,
                                      std::int32_t pseudo_layer, std::size_t size, const void* weights,
                                      std::int32_t id, cudnnTensorDescriptor_t matrix_tensor,
                                      void** matrix_at, cudnnTensorDescriptor_t bias_tensor, void** bias_at) {
  const Call call;
  cudnn().own_handle(handle);
  const RnnDescription& rnn = cudnn().rnn(rnn_handle);
  const WeightSpace space(rnn);
  require(pseudo_layer >= 0 && pseudo_layer < rnn.pseudo_layers() && id >= 0 && id < 6,
          "there is no pseudo-layer {} with a linLayerID {}", pseudo_layer, id);
  require(size >= space.size && weights != nullptr, "the weight space is too small");
  const auto describe = [&](WeightSpace::Part part, cudnnTensorDescriptor_t tensor, void** at) {
    const auto cols = static_cast<int>(part.size / bytes_of(rnn.format())) / rnn.hidden;
    *cudnn().tensors.at(tensor) = {rnn.type, {1, rnn.hidden, cols}, {rnn.hidden * cols, cols, 1}};
    *at = const_cast<std::byte*>(static_cast<const std::byte*>(weights)) + part.offset;
  };
  describe(space.parts[pseudo_layer][id].matrix, matrix_tensor, matrix_at);
  describe(space.parts[pseudo_layer][id].bias, bias_tensor, bias_at);
  return CUDNN_STATUS_SUCCESS;
}

}  // extern "C"
}  // namespace congru::emulator
