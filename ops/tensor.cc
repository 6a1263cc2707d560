#include "ops/tensor.h"

#include <numeric>

#include "base/error.h"

namespace congru {
namespace {

void check_shapes(Index sum_rows, Index sum_cols, Index rows, Index cols) {
  if (sum_rows != rows || sum_cols != cols) {
    throw Error("cannot add a {} x {} tensor to a {} x {} one", rows, cols, sum_rows, sum_cols);
  }
}

Dense to_dense(RowSparse& sparse) {
  Dense dense(sparse.device(), sparse.rows(), sparse.cols());
  add(dense.view(), sparse);
  return dense;
}

}  // namespace

void add(Matrix sum, RowSparse& term) {
  check_shapes(sum.rows, sum.cols, term.rows(), term.cols());
  term.merge();
  term.device().scatter_rows(term.values(), term.ids(), sum, Write::kAdd);
}

void add(RowSparse& sum, const RowSparse& term) {
  expect(&sum != &term, "a row-sparse term that is not the sum itself");
  check_shapes(sum.rows(), sum.cols(), term.rows(), term.cols());
  sum.device().copy(term.values(), sum.append(term.ids()), Write::kAssign);
}

void add(DenseOrRows& sum, DenseOrRows& term) {
  auto* sparse_sum = std::get_if<RowSparse>(&sum);
  if (auto* sparse_term = std::get_if<RowSparse>(&term)) {
    if (sparse_sum != nullptr) return add(*sparse_sum, *sparse_term);
    return add(std::get<Dense>(sum).view(), *sparse_term);
  }
  if (sparse_sum != nullptr) sum = to_dense(*sparse_sum);
  auto& dense_sum = std::get<Dense>(sum);
  const auto& dense_term = std::get<Dense>(term);
  check_shapes(dense_sum.rows(), dense_sum.cols(), dense_term.rows(), dense_term.cols());
  dense_sum.device().copy(dense_term.view(), dense_sum.view(), Write::kAdd);
}

double sum_of_squares(DenseOrRows& tensor) {
  auto* sparse = std::get_if<RowSparse>(&tensor);
  if (sparse != nullptr) sparse->merge();
  const ConstMatrix values = sparse != nullptr ? sparse->values() : std::get<Dense>(tensor).view();
  Device& device = std::visit([](const auto& stored) -> Device& { return stored.device(); }, tensor);
  Dense squares(device, values.rows, 1);
  device.square_rows(values, squares.data());
  const std::vector<float> rows = squares.to_host();
  return std::accumulate(rows.begin(), rows.end(), 0.0);
}

}  // namespace congru
