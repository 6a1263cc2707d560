// The stand-in for cuBLAS.

#include <cublas_v2.h>

#include <algorithm>

#include "tests/emulator/machine.h"
#include "tests/emulator/numbers.h"

namespace congru::emulator {
namespace {

struct BlasHandle {
  int gpu = 0;
  cudaStream_t stream = nullptr;
  void* workspace = nullptr;
  std::size_t workspace_bytes = 0;
};

Handles<cublasHandle_t, BlasHandle>& blas_handles() {
  // NOLINTNEXTLINE(*-non-const-global-variables): NVIDIA's interfaces keep their state in the process.
  static auto* const handles = new Handles<cublasHandle_t, BlasHandle>("cuBLAS handle");
  return *handles;
}

BlasHandle& own_blas_handle(cublasHandle_t handle) {
  BlasHandle& found = *blas_handles().at(handle);
  require(found.gpu == machine().current_gpu(), "the handle is of GPU {}, but GPU {} is current", found.gpu,
          machine().current_gpu());
  return found;
}

// A batch of column-major matrices, as they are stored.
struct Operand {
  const char* name;
  const void* data;
  cudaDataType type;
  int rows;
  int cols;
  int leading;
  long long stride;

  Format format() const { return type == CUDA_R_16BF ? Format::kBfloat16 : Format::kFloat; }

  void check() const {
    require(type == CUDA_R_32F || type == CUDA_R_16BF, "the type of {} is not emulated", name);
    require(rows >= 0 && cols >= 0, "{} has a negative size", name);
    require(leading >= std::max(1, rows), "{} has {} rows, but a leading dimension of {}", name, rows,
            leading);
    require(address_of(data) % bytes_of(format()) == 0, "{} is misaligned", name);
  }

  // The conditions of "Tensor Core Usage" in cuBLAS's manual, for each matrix of the batch.
  bool suits_tensor_cores() const {
    const auto size = static_cast<long long>(bytes_of(format()));
    return address_of(data) % 16 == 0 && rows * size % 16 == 0 && leading * size % 16 == 0 &&
           stride * size % 16 == 0;
  }

  std::span<std::byte> column(int batch, int col) const {
    const auto size = static_cast<long long>(bytes_of(format()));
    const auto* const first = static_cast<const std::byte*>(data);
    return machine().contents(first + (batch * stride + static_cast<long long>(col) * leading) * size,
                              rows * size, name);
  }

  std::vector<float> read(int batch) const {
    std::vector<float> values;
    for (int col = 0; col < cols; ++col) {
      const std::vector<float> more = decode(column(batch, col), format());
      values.insert(values.end(), more.begin(), more.end());
    }
    return values;
  }

  void write(int batch, std::span<const float> values) const {
    for (int col = 0; col < cols; ++col)
      encode(values.subspan(static_cast<std::size_t>(col) * rows, rows), format(), column(batch, col));
  }
};

struct BatchedProduct {
  bool a_transposed;
  bool b_transposed;
  int depth;
  float alpha;
  Operand a;
  Operand b;
  float beta;
  Operand c;
  int batches;
  Format factors = Format::kFloat;

  void run() const {
    if (!a.suits_tensor_cores() || !b.suits_tensor_cores() || !c.suits_tensor_cores())
      ++machine().gpus[machine().running.gpu].counts.misaligned_products;
    const float error = machine().strikes(Fault::kWrongProduct, machine().running.gpu) ? 0.5F : 1;
    for (int batch = 0; batch < batches; ++batch) {
      std::vector<float> result =
          beta == 0 ? std::vector<float>(static_cast<std::size_t>(c.rows) * c.cols) : c.read(batch);
      gemm(a_transposed, b_transposed, c.rows, c.cols, depth, alpha * error,
           rounded(a.read(batch), factors).data(), std::max(1, a.rows),
           rounded(b.read(batch), factors).data(), std::max(1, b.rows), beta, result.data(),
           std::max(1, c.rows));
      c.write(batch, result);
    }
  }
};

cublasStatus_t enqueue_product(cublasHandle_t handle, BatchedProduct product, cublasComputeType_t compute) {
  const BlasHandle blas = own_blas_handle(handle);
  Stream& stream = *machine().own_stream(blas.stream);
  for (const Operand& operand : {product.a, product.b, product.c}) operand.check();
  require(product.c.data != product.a.data && product.c.data != product.b.data, "C is also a factor");
  require(product.a.type == product.b.type, "A and B differ in type");
  require(product.a.type == CUDA_R_16BF || product.c.type == CUDA_R_32F, "float factors need a float result");
  require(compute == CUBLAS_COMPUTE_32F || compute == CUBLAS_COMPUTE_32F_FAST_TF32,
          "this compute type is not emulated");
  require(product.batches >= 0, "the batch count is negative");
  require(!stream.capture || blas.workspace != nullptr,
          "a captured product needs a workspace of the caller's");
  const bool ampere = machine().settings.architecture >= 80;
  if (product.a.type == CUDA_R_16BF && !ampere) return CUBLAS_STATUS_NOT_SUPPORTED;
  if (machine().gpus[blas.gpu].failure != cudaSuccess) return CUBLAS_STATUS_EXECUTION_FAILED;
  if (compute == CUBLAS_COMPUTE_32F_FAST_TF32 && ampere) product.factors = Format::kTf32;
  machine().enqueue(stream, {machine().call, [=] {
                               machine().contents(blas.workspace, blas.workspace_bytes, "the workspace");
                               product.run();
                             }});
  return CUBLAS_STATUS_SUCCESS;
}

// `rows` and `cols` are those after `operation`.
Operand factor(const char* name, const void* data, cudaDataType type, cublasOperation_t operation, int rows,
               int cols, int leading, long long stride = 0) {
  if (operation != CUBLAS_OP_N) std::swap(rows, cols);
  return {name, data, type, rows, cols, leading, stride};
}

float scalar_at(const void* pointer) { return *static_cast<const float*>(pointer); }

}  // namespace

extern "C" {

cublasStatus_t cublasGetProperty(libraryPropertyType type, int* value) {
  const Call call;
  const int version = machine().settings.cublas;
  *value = type == MAJOR_VERSION   ? version / 10000
           : type == MINOR_VERSION ? version / 100 % 100
                                   : version % 100;
  return CUBLAS_STATUS_SUCCESS;
}

const char* cublasGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_NOT_SUPPORTED ? "the requested functionality is not supported"
                                               : "the function failed to launch on the GPU (injected)";
}

cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) {
  const Call call;
  machine().forbid_during_capture();
  *handle = blas_handles().add(std::make_shared<BlasHandle>(BlasHandle{machine().current_gpu()}));
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) {
  const Call call;
  machine().forbid_during_capture();
  own_blas_handle(handle);
  blas_handles().remove(handle);
  return CUBLAS_STATUS_SUCCESS;
}

// As in cuBLAS, this drops the workspace.
cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
  const Call call;
  BlasHandle& blas = own_blas_handle(handle);
  machine().own_stream(stream);
  blas = {blas.gpu, stream};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t handle, void* workspace, std::size_t size) {
  const Call call;
  require(address_of(workspace) % 256 == 0, "the workspace is not aligned to 256 bytes");
  require(size >= 16384, "the workspace is too small: cuBLAS may fail with less than 16 KiB");
  BlasHandle& blas = own_blas_handle(handle);
  blas = {blas.gpu, blas.stream, workspace, size};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t transa,
                                          cublasOperation_t transb, int m, int n, int k, const void* alpha,
                                          const void* a, cudaDataType a_type, int lda, long long a_stride,
                                          const void* b, cudaDataType b_type, int ldb, long long b_stride,
                                          const void* beta, void* c, cudaDataType c_type, int ldc,
                                          long long c_stride, int batches, cublasComputeType_t compute,
                                          cublasGemmAlgo_t /*algorithm*/) {
  const Call call;
  return enqueue_product(handle,
                         {transa != CUBLAS_OP_N, transb != CUBLAS_OP_N, k, scalar_at(alpha),
                          factor("A", a, a_type, transa, m, k, lda, a_stride),
                          factor("B", b, b_type, transb, k, n, ldb, b_stride), scalar_at(beta),
                          factor("C", c, c_type, CUBLAS_OP_N, m, n, ldc, c_stride), batches},
                         compute);
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, int m,
                            int n, int k, const void* alpha, const void* a, cudaDataType a_type, int lda,
                            const void* b, cudaDataType b_type, int ldb, const void* beta, void* c,
                            cudaDataType c_type, int ldc, cublasComputeType_t compute,
                            cublasGemmAlgo_t /*algorithm*/) {
  const Call call;
  return enqueue_product(
      handle,
      {transa != CUBLAS_OP_N, transb != CUBLAS_OP_N, k, scalar_at(alpha),
       factor("A", a, a_type, transa, m, k, lda), factor("B", b, b_type, transb, k, n, ldb), scalar_at(beta),
       factor("C", c, c_type, CUBLAS_OP_N, m, n, ldc), 1},
      compute);
}

}  // extern "C"
}  // namespace congru::emulator
