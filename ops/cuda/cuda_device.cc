#include "ops/cuda/cuda_device.h"

#include "base/error.h"
#include "ops/cuda/blas_arguments.h"
#include "ops/cuda/gru.h"
#include "ops/cuda/long_sequences.h"
#include "ops/cuda/persistent_gru.h"

namespace congru::cuda {
namespace {

// What cuBLAS asks for on Hopper. With a workspace of its own, a handle repeats its results.
constexpr Index kBlasWorkspaceFloats = 8 << 20;

cublasOperation_t operation(bool transposed) { return transposed ? CUBLAS_OP_T : CUBLAS_OP_N; }

// For a copy of the matrix in bfloat16, with the aligned rows that cuBLAS's quick kernels want.
Bfloat16Rows bfloat16_room(ConstMatrix matrix, Dense& room) {
  const Index stride = round_up(matrix.cols, 8);
  room.resize(0, 0);
  return {room.resize(matrix.rows, stride / 2).data, stride};
}

}  // namespace

CudaDevice::CudaDevice(int ordinal, Precision precision)
    : precision_(precision),
      stream_(ordinal),
      blas_workspace_(allocate(kBlasWorkspaceFloats)),
      blas_(created<decltype(blas_)>(cublasCreate_v2, "cublasCreate")),
      cudnn_(created<decltype(cudnn_)>(cudnnCreate, "cudnnCreate")) {
  // In this order: setting the stream drops the workspace.
  check(cublasSetStream(blas_.get(), stream_.get()), "cublasSetStream");
  check(cublasSetWorkspace(blas_.get(), blas_workspace_.get(), kBlasWorkspaceFloats * kFloatBytes),
        "cublasSetWorkspace");
  check(cudnnSetStream(cudnn_.get(), stream_.get()), "cudnnSetStream");
}

Memory CudaDevice::allocate(Index count) {
  cudaStream_t stream = stream_.get();
  const Index bytes = count * kFloatBytes;
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, bytes);
  if (status == cudaErrorMemoryAllocation) {
    static_cast<void>(cudaGetLastError());
    throw Error(
        "the GPU is out of memory: {} MiB more were needed. See whether another process uses it; or, with "
        "another --out, lower train.batch or model.hidden, raise train.slices, or move the parameters off it "
        "with cluster.servers = 1",
        divide_up(bytes, 1 << 20));
  }
  check(status, "cudaMalloc");
  // cudaFree waits for the work that may still use the memory.
  Memory owned(static_cast<float*>(memory),
               [this](float* unused) { stream_.discard(Owned<float*, cudaFree>(unused)); });
  check(cudaMemsetAsync(memory, 0, bytes, stream), "cudaMemsetAsync");
  return owned;
}

CudaDevice::Factor CudaDevice::factor_of(ConstMatrix matrix, Dense& room) {
  if (precision_ != Precision::kBf16) return {matrix.data, std::max(matrix.stride, matrix.cols)};
  const Bfloat16Rows copy = bfloat16_room(matrix, room);
  cuda::narrow(stream_, matrix, copy.data, copy.stride);
  return {copy.data, copy.stride};
}

void CudaDevice::multiply(const Product& product) {
  if (product.bias != nullptr)
    copy({product.bias, product.out.rows, product.out.cols, 0}, product.out, Write::kAssign);
  const Factor left = factor_of(product.left, narrow_left_);
  multiply(product, left, factor_of(product.right, narrow_right_));
}

void CudaDevice::multiply(const Product& product, Factor left, Factor right) {
  expect(product.well_formed(), "factors whose shapes match");
  if (product.out.empty()) return;
  const BlasArguments call = blas_arguments(product);
  if (call.k == 0) {
    if (call.beta == 0) zero(product.out);
    return;
  }
  const float one = 1;
  const cudaDataType type = precision_ == Precision::kBf16 ? CUDA_R_16BF : CUDA_R_32F;
  stream_.make_current();
  check(cublasGemmEx(blas_.get(), operation(call.a_transposed), operation(call.b_transposed), call.m, call.n,
                     call.k, &one, right.data, type, static_cast<int>(right.stride), left.data, type,
                     static_cast<int>(left.stride), &call.beta, call.c, CUDA_R_32F, call.ldc,
                     precision_ == Precision::kTf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
                     CUBLAS_GEMM_DEFAULT),
        "cublasGemmEx");
}

// These products are too small to repay a copy in bfloat16, so that precision uses TF32 here.
void CudaDevice::multiply_lanes(const Product& product, Index lanes) {
  if (product.out.empty()) return;
  const Product first = product.lane(0, lanes);
  expect(first.well_formed() && first.depth() > 0, "factors whose shapes match");
  const BlasArguments call = blas_arguments(first);
  const float one = 1;
  stream_.make_current();
  check(cublasGemmStridedBatchedEx(
            blas_.get(), operation(call.a_transposed), operation(call.b_transposed), call.m, call.n, call.k,
            &one, call.a, CUDA_R_32F, call.lda, product.right.stride, call.b, CUDA_R_32F, call.ldb,
            product.left.stride, &call.beta, call.c, CUDA_R_32F, call.ldc, product.out.stride,
            static_cast<int>(lanes),
            precision_ == Precision::kFp32 ? CUBLAS_COMPUTE_32F : CUBLAS_COMPUTE_32F_FAST_TF32,
            CUBLAS_GEMM_DEFAULT),
        "cublasGemmStridedBatchedEx");
}

// The logits are far larger than all else here, so only four launches touch them. The softmax adds the bias,
// sums the bias's gradient, and writes the logits' gradient in the type that the products read.
template <class Softmax>
void CudaDevice::train_output(const OutputLayer& layer, Write feature_write, const Softmax& softmax) {
  const Matrix logits = layer.logits;
  const ConstMatrix weight = layer.classes.weight;
  const Factor features = factor_of(layer.features, narrow_left_);
  const Factor weights = factor_of(weight, narrow_right_);
  multiply({.left = layer.features, .right = weight, .right_transposed = true, .out = logits}, features,
           weights);

  bias_parts_.resize(0, 0);
  LogitGradient results{.bias_parts = bias_parts_.resize(bias_part_count(logits), logits.cols)};
  Factor gradient{logits.data, logits.stride};
  if (precision_ == Precision::kBf16) {
    results.narrow = bfloat16_room(logits, narrow_logit_gradient_);
    gradient = {results.narrow.data, results.narrow.stride};
  }
  softmax(results);

  sum_columns(results.bias_parts, layer.class_gradients.bias, layer.class_write);
  multiply({.left = logits, .right = weight, .out = layer.feature_gradient, .write = feature_write}, gradient,
           weights);
  multiply({.left = logits,
            .left_transposed = true,
            .right = layer.features,
            .out = layer.class_gradients.weight,
            .write = layer.class_write},
           gradient, features);
}

void CudaDevice::softmax_loss(const OutputLayer& layer, Ids targets, float smoothing) {
  train_output(layer, Write::kAssign, [&](const LogitGradient& results) {
    cuda::softmax_loss(stream_, layer, targets, smoothing, results);
  });
}

void CudaDevice::sampled_loss(const SampledLoss& loss) {
  train_output(loss.layer, Write::kAdd,
               [&](const LogitGradient& results) { cuda::sampled_loss(stream_, loss, results); });
}

// The shape decides and not a timing, which could choose other bits in the next run.
std::unique_ptr<Gru> CudaDevice::make_gru(const GruShape& shape) {
  if (fast_paths_.allows(FastPath::kPersistentKernel)) {
    if (const Index teams = resident_teams(stream_, shape.hidden); teams > 0)
      return std::make_unique<PersistentGru>(*this, stream_, shape, teams);
  }
  return std::make_unique<LongSequences>(
      *this, shape,
      std::make_unique<CudaGru>(GruSetup{*this, stream_, fast_paths_, cudnn_.get(), shape, precision_}));
}

std::vector<FastPath> CudaDevice::fast_paths(const GruShape& shape) const {
  if (resident_teams(stream_, shape.hidden) == 0) return {FastPath::kGraphs};
  return {FastPath::kGraphs, FastPath::kPersistentKernel};
}

}  // namespace congru::cuda
