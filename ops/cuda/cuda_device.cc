#include "ops/cuda/cuda_device.h"

#include "ops/cuda/blas_arguments.h"
#include "ops/cuda/quickest_gru.h"
#include "ops/error.h"

namespace congru::cuda {
namespace {

// What cuBLAS asks for on Hopper. With a workspace of its own, a handle repeats its results.
constexpr Index kBlasWorkspaceFloats = 8 << 20;

cublasOperation_t operation(bool transposed) { return transposed ? CUBLAS_OP_T : CUBLAS_OP_N; }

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
  Memory owned(static_cast<float*>(memory), [ordinal = stream_.ordinal()](float* unused) {
    static_cast<void>(cudaSetDevice(ordinal));
    Destroy<cudaFree>{}(unused);
  });
  check(cudaMemsetAsync(memory, 0, bytes, stream), "cudaMemsetAsync");
  return owned;
}

void CudaDevice::multiply(const Product& product) {
  expect(product.well_formed(), "factors whose shapes match");
  if (product.out.empty()) return;
  BlasArguments call = blas_arguments(product);
  if (product.bias != nullptr) {
    copy({product.bias, product.out.rows, product.out.cols, 0}, product.out, Write::kAssign);
  }
  if (call.k == 0) {
    if (call.beta == 0) zero(product.out);
    return;
  }
  const float one = 1;
  const bool narrow = precision_ == Precision::kBf16;
  const void* a = narrow ? narrowed(product.right, narrow_right_, call.lda) : call.a;
  const void* b = narrow ? narrowed(product.left, narrow_left_, call.ldb) : call.b;
  const cudaDataType type = narrow ? CUDA_R_16BF : CUDA_R_32F;
  stream_.make_current();
  check(cublasGemmEx(blas_.get(), operation(call.a_transposed), operation(call.b_transposed), call.m, call.n,
                     call.k, &one, a, type, call.lda, b, type, call.ldb, &call.beta, call.c, CUDA_R_32F,
                     call.ldc,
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

const void* CudaDevice::narrowed(ConstMatrix factor, Dense& room, int& leading) {
  const Index stride = round_up(factor.cols, 8);
  room.resize(0, 0);
  cuda::narrow(stream_, factor, room.resize(factor.rows, stride / 2).data, stride);
  leading = static_cast<int>(stride);
  return room.data();
}

std::unique_ptr<Gru> CudaDevice::make_gru(const GruShape& shape) {
  return quickest_gru({*this, stream_, cudnn_.get(), shape, precision_});
}

}  // namespace congru::cuda
