#pragma once

#include <map>
#include <optional>
#include <vector>

#include "ops/cuda/queue.h"
#include "ops/dense.h"
#include "ops/gpu.h"

namespace congru::cuda {

// Matrix products, by cuBLAS. Its tensor-core kernels want each matrix's address, width and stride to be
// multiples of 16 bytes. So a factor that is not, or that must become bfloat16, is first copied with zeros
// around it; and such a result is copied back. In training, a weight is copied only once a step.
class Products {
 public:
  // The columns of a buffer that suits every precision.
  static constexpr Index kWidestAlignment = 8;

  // A product of matrices from `factor`. Their padding is a part of it, but `out` may lack it.
  struct OfFactors {
    Values left;
    bool left_transposed = false;
    Values right;
    bool right_transposed = false;
    Matrix out;
    Write write = Write::kAssign;
    bool out_moves = false;  // See `factor`.
  };

  Products(Device& device, Queue& queue, Precision precision);

  void begin_training(const TrainingPass& pass);
  void end_training() { training_ = false; }
  // For a weight in training: a number that no other weight has, and that changes whenever its values may.
  std::optional<Index> version_of(const float* weight) const;
  bool is_weight(ConstMatrix matrix) const { return version_of(matrix.data).has_value(); }

  void multiply(const Product& product);
  void multiply_lanes(const Product& product, Index lanes);

  // For callers that use a factor several times, or that lay their own buffers out.

  bool narrows() const { return precision_ == Precision::kBf16; }
  Index padded(Index size) const { return round_up(size, alignment(narrows())); }
  // The matrix with that many rows and padded columns: itself, or a copy in `room`. If its address differs
  // from step to step it `moves`, and is always copied, since a graph would hold that address.
  Values factor(ConstMatrix matrix, Index rows, Dense& room, bool moves = false) {
    return factor_as(narrows(), matrix, rows, room, moves);
  }
  // A weight [outputs, inputs], with both padded.
  Values weight(ConstMatrix matrix, Dense& room, bool moves = false) {
    return factor(matrix, padded(matrix.rows), room, moves);
  }
  void multiply(const OfFactors& product) { multiply({&product, 1}, std::nullopt); }
  // None may read another's result. The results that must be copied back then share a launch.
  void multiply_all(std::span<const OfFactors> products) { multiply(products, std::nullopt); }

 private:
  struct Weight {
    Dense room;
    Index version = 0;
    Values copy;  // Empty until this step has made it.
  };

  Index alignment(bool narrow) const;
  bool is_aligned(const Values& matrix) const;
  Values factor_as(bool narrow, ConstMatrix matrix, Index rows, Dense& room, bool moves);
  Values padded_copy(bool narrow, ConstMatrix matrix, Index rows, Dense& room);
  void multiply(const Product& product, std::optional<Index> lanes);
  void multiply(std::span<const OfFactors> products, std::optional<Index> lanes);
  void call_cublas(const OfFactors& product, std::optional<Index> lanes);

  Device& device_;
  Queue& queue_;
  Precision precision_;
  Memory workspace_;
  Owned<cublasHandle_t, cublasDestroy_v2> blas_;
  bool training_ = false;
  Index versions_ = 0;
  std::map<const float*, Weight> weights_;
  Dense left_room_{device_};
  Dense right_room_{device_};
  std::vector<Dense> result_rooms_;
  std::vector<Copy> copies_back_;
};

}  // namespace congru::cuda
