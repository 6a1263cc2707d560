#pragma once

#include <variant>

#include "ops/dense.h"
#include "ops/row_sparse.h"

namespace congru {

using DenseOrRows = std::variant<Dense, RowSparse>;

// Sums of equal shapes on one device. A row-sparse term may be merged on the way, which keeps its value.
void add(Matrix sum, RowSparse& term);
void add(RowSparse& sum, const RowSparse& term);
// The sum stays row-sparse only if both are.
void add(DenseOrRows& sum, DenseOrRows& term);

// The square of the Euclidean norm. It waits for the device.
double sum_of_squares(DenseOrRows& tensor);

}  // namespace congru
