#pragma once

#include <cuda_bf16.h>
#include <cuda_runtime.h>

#include <cstdint>

#include "ops/matrix.h"

// A kernel that is bound by memory must load 16 bytes at a time to keep enough of them in flight.

namespace congru::cuda {

constexpr int kQuad = 4;

// Four neighbouring values, which one instruction loads or stores.
template <class Number>
struct alignas(kQuad * sizeof(Number)) QuadOf {
  Number at[kQuad];
};
using Quad = QuadOf<float>;

// Calls visit(place) for each place in a quad. Registers need the loop unrolled.
template <class Visit>
__device__ __forceinline__ void each_in_quad(Visit visit) {
#pragma unroll
  for (int place = 0; place < kQuad; ++place) visit(place);
}

__device__ inline void convert(float from, float& to) { to = from; }
__device__ inline void convert(float from, __nv_bfloat16& to) { to = __float2bfloat16(from); }
__device__ inline void convert(__nv_bfloat16 from, float& to) { to = __bfloat162float(from); }

// The compiler cannot tell where a staged pointer leads, and would use slower instructions that serve any.
template <class Number>
__device__ Quad load_aligned(const Number* from) {
  __builtin_assume(__isGlobal(from));
  const QuadOf<Number> loaded = *reinterpret_cast<const QuadOf<Number>*>(from);
  Quad quad;
  each_in_quad([&](int place) { convert(loaded.at[place], quad.at[place]); });
  return quad;
}

template <class Number>
__device__ void store_aligned(Quad quad, Number* to) {
  __builtin_assume(__isGlobal(to));
  QuadOf<Number> stored;
  each_in_quad([&](int place) { convert(quad.at[place], stored.at[place]); });
  *reinterpret_cast<QuadOf<Number>*>(to) = stored;
}

template <class Number>
__device__ bool is_whole_quad(const Number* first, Index count) {
  return count >= kQuad && reinterpret_cast<std::uintptr_t>(first) % sizeof(QuadOf<Number>) == 0;
}

// These take any address, and touch only the first `count` values. The others read as zeros.
template <class Number>
__device__ Quad load_quad(const Number* from, Index count) {
  if (is_whole_quad(from, count)) return load_aligned(from);
  Quad quad{};
  each_in_quad([&](int place) {
    if (place < count) convert(from[place], quad.at[place]);
  });
  return quad;
}

template <class Number>
__device__ void store_quad(Quad quad, Number* to, Index count) {
  if (is_whole_quad(to, count)) return store_aligned(quad, to);
  each_in_quad([&](int place) {
    if (place < count) convert(quad.at[place], to[place]);
  });
}

__device__ inline Quad operator+(Quad one, Quad other) {
  each_in_quad([&](int place) { one.at[place] += other.at[place]; });
  return one;
}

__device__ inline void put_quad(Quad quad, float* to, Index count, Write write) {
  store_quad(write == Write::kAdd ? load_quad(to, count) + quad : quad, to, count);
}

// The same, from that column of a matrix on.
__device__ inline Quad load_quad(ConstMatrix from, Index row, Index col) {
  return load_quad(from.row(row) + col, from.cols - col);
}
__device__ inline void put_quad(Quad quad, Matrix to, Index row, Index col, Write write = Write::kAssign) {
  put_quad(quad, to.row(row) + col, to.cols - col, write);
}

}  // namespace congru::cuda
