#include "ops/cuda/blas_arguments.h"

#include "ops/devices.h"
#include "tests/support/grid.h"

// The reference BLAS, which is column-major as cuBLAS is.
extern "C" void sgemm_(const char* a_operation, const char* b_operation, const int* m, const int* n,
                       const int* k, const float* alpha, const float* a, const int* lda, const float* b,
                       const int* ldb, const float* beta, float* c, const int* ldc, std::size_t, std::size_t);

namespace congru::test {
namespace {

TEST(BlasArguments, GiveTheSameProductOnAColumnMajorBlas) {
  const auto cpu = open_cpu(1);
  Random random;
  const Dense left = put(*cpu, random.grid(12, 13));
  const Dense right = put(*cpu, random.grid(14, 15));
  const Grid before = random.grid(3, 9);
  const auto corner = [](const Dense& matrix, Index rows, Index cols, bool flipped) {
    return matrix.view().row_range({1, flipped ? cols : rows}).col_range({2, flipped ? rows : cols});
  };
  for (unsigned choice = 0; choice < 8; ++choice) {
    const bool flip_left = (choice & 1U) != 0;
    const bool flip_right = (choice & 2U) != 0;
    Dense expected = put(*cpu, before);
    Dense actual = put(*cpu, before);
    Product product{corner(left, 3, 7, flip_left),     flip_left,
                    corner(right, 7, 5, flip_right),   flip_right,
                    expected.view().col_range({1, 5}), choice < 4 ? Write::kAssign : Write::kAdd};
    cpu->multiply(product);

    product.out = actual.view().col_range({1, 5});
    const cuda::BlasArguments call = cuda::blas_arguments(product);
    const float one = 1;
    sgemm_(call.a_transposed ? "T" : "N", call.b_transposed ? "T" : "N", &call.m, &call.n, &call.k, &one,
           call.a, &call.lda, call.b, &call.ldb, &call.beta, call.c, &call.ldc, 1, 1);
    EXPECT_TRUE(close(get(actual), get(expected))) << choice;
  }
}

}  // namespace
}  // namespace congru::test
