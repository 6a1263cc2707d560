#include "ops/cuda/products.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "ops/cuda/blas_arguments.h"

namespace congru::cuda {
namespace {

// What cuBLAS asks for on Hopper. With a workspace of its own, a handle repeats its results.
constexpr Index kWorkspaceFloats = 8 << 20;
constexpr Index kAlignedBytes = 16;

cublasOperation_t operation(bool transposed) { return transposed ? CUBLAS_OP_T : CUBLAS_OP_N; }

// Only its address and its sizes mean anything.
ConstMatrix as_matrix(const Values& values) {
  return {static_cast<const float*>(values.data), values.rows, values.cols, values.stride};
}

}  // namespace

Products::Products(Device& device, Queue& queue, Precision precision)
    : device_(device),
      queue_(queue),
      precision_(precision),
      workspace_(device.allocate(kWorkspaceFloats)),
      blas_(created<decltype(blas_)>(cublasCreate_v2, "cublasCreate")) {
  // In this order: setting the stream drops the workspace.
  check(cublasSetStream(blas_.get(), queue.stream().get()), "cublasSetStream");
  check(cublasSetWorkspace(blas_.get(), workspace_.get(), kWorkspaceFloats * kFloatBytes),
        "cublasSetWorkspace");
}

void Products::begin_training(const TrainingPass& pass) {
  training_ = true;
  std::erase_if(weights_,
                [&](const auto& known) { return std::ranges::count(pass.weights, known.first) == 0; });
  for (const float* const address : pass.weights) {
    const auto [found, is_new] = weights_.try_emplace(address, Weight{Dense(device_)});
    if (!is_new && !pass.has_new_weights) continue;
    found->second.version = ++versions_;
    found->second.copy = {};
  }
}

std::optional<Index> Products::version_of(const float* weight) const {
  const auto found = weights_.find(weight);
  return training_ && found != weights_.end() ? std::optional(found->second.version) : std::nullopt;
}

// Predictions are in fp32, which has no tensor-core kernels. Copying the weights would cost more than one of
// their products.
Index Products::alignment(bool narrow) const {
  if (!training_ && precision_ == Precision::kFp32) return 1;
  return narrow ? kWidestAlignment : kAlignedBytes / kFloatBytes;
}

bool Products::is_aligned(const Values& matrix) const {
  const Index values = alignment(matrix.narrow);
  return reinterpret_cast<std::intptr_t>(matrix.data) % (values * matrix.bytes_each()) == 0 &&
         matrix.cols % values == 0 && matrix.stride % values == 0 && matrix.stride >= matrix.cols;
}

Values Products::padded_copy(bool narrow, ConstMatrix matrix, Index rows, Dense& room) {
  const Index cols = round_up(matrix.cols, alignment(narrow));
  const Values copy{room.room_for(rows, narrow ? cols / 2 : cols).data, rows, cols, narrow};
  queue_.copy({matrix, copy});
  return copy;
}

Values Products::factor_as(bool narrow, ConstMatrix matrix, Index rows, Dense& room, bool moves) {
  if (!narrow && !moves && rows == matrix.rows && is_aligned(matrix)) return matrix;
  if (narrow != narrows() || !is_weight(matrix)) return padded_copy(narrow, matrix, rows, room);
  Weight& weight = weights_.at(matrix.data);
  if (weight.copy.rows != rows || weight.copy.cols != padded(matrix.cols))
    weight.copy = padded_copy(narrow, matrix, rows, weight.room);
  return weight.copy;
}

void Products::multiply(const Product& product) {
  expect(product.well_formed(), "factors whose shapes match");
  multiply(product, std::nullopt);
}

// These products are too small to repay a copy in bfloat16, so that precision uses TF32 here.
void Products::multiply_lanes(const Product& product, Index lanes) {
  if (product.out.empty()) return;
  expect(product.lane(0, lanes).well_formed(), "factors whose shapes match");
  multiply(product, lanes);
}

void Products::multiply(const Product& product, std::optional<Index> lanes) {
  if (product.out.empty()) return;
  const bool narrow = narrows() && !lanes;
  // A factor's rows are padded where they are the columns of the other one, or of the result.
  const auto rows_of = [&](ConstMatrix matrix, bool are_columns) {
    return are_columns ? round_up(matrix.rows, alignment(narrow) * lanes.value_or(1)) : matrix.rows;
  };
  const auto [left, left_transposed, right, right_transposed, out, write, bias] = product;
  if (bias != nullptr) queue_.copy({ConstMatrix{bias, out.rows, out.cols, 0}, out});
  const OfFactors padded{
      factor_as(narrow, left, rows_of(left, left_transposed && right_transposed), left_room_, false),
      left_transposed,
      factor_as(narrow, right, rows_of(right, right_transposed || !left_transposed), right_room_, false),
      right_transposed,
      out,
      bias != nullptr ? Write::kAdd : write};
  multiply({&padded, 1}, lanes);
}

void Products::multiply(std::span<const OfFactors> products, std::optional<Index> lanes) {
  copies_back_.clear();
  for (const OfFactors& product : products) {
    const auto& [left, left_transposed, right, right_transposed, out, write, out_moves] = product;
    const Index rows = left_transposed ? left.cols * lanes.value_or(1) : left.rows;
    const Index cols = right_transposed ? right.rows / lanes.value_or(1) : right.cols;
    if (left.empty() || right.empty()) {
      if (write == Write::kAssign) queue_.copy({{}, out});
    } else if (!out_moves && out.rows == rows && out.cols == cols && is_aligned(out)) {
      call_cublas(product, lanes);
    } else {
      if (result_rooms_.size() == copies_back_.size()) result_rooms_.emplace_back(device_);
      const Matrix whole = result_rooms_[copies_back_.size()].room_for(rows, cols);
      call_cublas({left, left_transposed, right, right_transposed, whole}, lanes);
      copies_back_.push_back({whole.row_range({0, out.rows}).col_range({0, out.cols}), out, write});
    }
  }
  for (const Copy& copy : copies_back_) queue_.copy(copy);
}

void Products::call_cublas(const OfFactors& product, std::optional<Index> lanes) {
  const Product all{as_matrix(product.left),
                    product.left_transposed,
                    as_matrix(product.right),
                    product.right_transposed,
                    product.out,
                    product.write};
  const Product first = lanes ? all.lane(0, *lanes) : all;
  expect(first.well_formed(), "factors whose padded shapes match");
  const BlasArguments call = blas_arguments(first);
  const cudaDataType type = product.left.narrow ? CUDA_R_16BF : CUDA_R_32F;
  const cublasComputeType_t compute = precision_ == Precision::kFp32 || product.left.narrow
                                          ? CUBLAS_COMPUTE_32F
                                          : CUBLAS_COMPUTE_32F_FAST_TF32;
  const std::array strides{all.right.stride, all.left.stride, all.out.stride};
  const auto run = [=, blas = blas_.get()](cudaStream_t /*stream*/) {
    const float one = 1;
    const cublasOperation_t on_a = operation(call.a_transposed);
    const cublasOperation_t on_b = operation(call.b_transposed);
    if (!lanes) {
      return check(
          cublasGemmEx(blas, on_a, on_b, call.m, call.n, call.k, &one, call.a, type, call.lda, call.b, type,
                       call.ldb, &call.beta, call.c, CUDA_R_32F, call.ldc, compute, CUBLAS_GEMM_DEFAULT),
          "cublasGemmEx");
    }
    check(cublasGemmStridedBatchedEx(blas, on_a, on_b, call.m, call.n, call.k, &one, call.a, type, call.lda,
                                     strides[0], call.b, type, call.ldb, strides[1], &call.beta, call.c,
                                     CUDA_R_32F, call.ldc, strides[2], static_cast<int>(*lanes), compute,
                                     CUBLAS_GEMM_DEFAULT),
          "cublasGemmStridedBatchedEx");
  };
  queue_.add({run}, blas_.get(), lanes.value_or(0), type, call.a_transposed, call.b_transposed, call.m,
             call.n, call.k, call.a, call.lda, call.b, call.ldb, call.c, call.ldc, product.write);
}

}  // namespace congru::cuda
