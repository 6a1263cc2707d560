#pragma once

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "ops/device.h"

namespace congru::cuda {

// A Product as a column-major BLAS wants it. There a row-major matrix reads as its transpose, so this asks
// for out^T = right^T * left^T.
struct BlasArguments {
  bool a_transposed;
  bool b_transposed;
  int m;
  int n;
  int k;
  const float* a;
  int lda;
  const float* b;
  int ldb;
  float beta;
  float* c;
  int ldc;
};

inline BlasArguments blas_arguments(const Product& product) {
  const auto narrow = [](Index value) {
    if (value > std::numeric_limits<int>::max())
      throw Error("a matrix side of {} is too long for cuBLAS", value);
    return static_cast<int>(value);
  };
  const auto leading = [&](ConstMatrix matrix) {
    return narrow(std::max<Index>({matrix.stride, matrix.cols, 1}));
  };
  return {.a_transposed = product.right_transposed,
          .b_transposed = product.left_transposed,
          .m = narrow(product.out.cols),
          .n = narrow(product.out.rows),
          .k = narrow(product.depth()),
          .a = product.right.data,
          .lda = leading(product.right),
          .b = product.left.data,
          .ldb = leading(product.left),
          .beta = product.write == Write::kAdd ? 1.0F : 0.0F,
          .c = product.out.data,
          .ldc = leading(product.out)};
}

}  // namespace congru::cuda
