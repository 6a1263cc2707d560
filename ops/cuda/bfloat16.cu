#include <cuda_bf16.h>

#include "ops/bfloat16.h"
#include "ops/cuda/kernels.h"
#include "ops/cuda/loops.cuh"

namespace congru::cuda {

void round_to_bfloat16(Stream& stream, Matrix values) {
  each_element(stream, values.rows, values.cols, "round_to_bfloat16", [=] __device__(Index row, Index col) {
    values.row(row)[col] = nearest_bfloat16(values.row(row)[col]);
  });
}

void narrow(Stream& stream, ConstMatrix in, void* out, Index out_stride) {
  auto* const values = static_cast<__nv_bfloat16*>(out);
  each_element(stream, in.rows, in.cols, "narrow", [=] __device__(Index row, Index col) {
    values[row * out_stride + col] = __float2bfloat16(in.row(row)[col]);
  });
}

void widen(Stream& stream, const void* in, Matrix out) {
  const auto* const values = static_cast<const __nv_bfloat16*>(in);
  each_element(stream, out.rows, out.cols, "widen", [=] __device__(Index row, Index col) {
    out.row(row)[col] = __bfloat162float(values[row * out.cols + col]);
  });
}

}  // namespace congru::cuda
