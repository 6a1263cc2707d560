// The operations that only move rows and columns.

#include "base/error.h"
#include "models/tape/operations.h"
#include "models/tape/runner.h"
#include "ops/tensor.h"

namespace congru {

Tensor upload(Tape& tape, std::span<const float> values, Index cols) {
  const auto forward = [values](const NodeCall& call) {
    call.device().upload(std::as_bytes(values), call.out().data);
  };
  return tape.record({.forward = forward}, {}, Shape2d{std::ssize(values) / cols, cols});
}

// All lookups in one table are one node, so that its rows are pulled and pushed once.
Tensor look_up(Tape& tape, ParameterId table, const RowIndex& ids) {
  Index& node = tape.usage(table).lookup;
  if (node >= 0) return tape.append_rows(node, ids);
  const ParameterSpec& spec = tape.model_info().parameters[table];
  const bool by_rows = spec.by_rows();
  const auto forward = [=](const NodeCall& call) {
    const RowIndex& index = call.runner().index_of(table);
    by_rows ? call.parameters().gather({table, &index}, call.out())
            : call.device().gather_rows(call.in(), index.ids(), call.out());
  };
  const auto backward = [=](const NodeCall& call) {
    RowSparse& merged = call.runner().rows_of(table);
    merged.assign(call.runner().index_of(table), call.out_gradient());
    if (!by_rows) add(call.in_gradient().matrix, merged);
  };
  const Tensor whole = by_rows ? Tensor() : tape.parameter(table);
  node = std::ssize(tape.nodes());
  tape.record({.writes = Writes::kOnlyAdds,
               .forward = forward,
               .backward = spec.trained() ? Action(backward) : Action()},
              {whole}, Shape2d{0, spec.cols()});
  return tape.append_rows(node, ids);
}

void carry(Tensor rows, ParameterId table, const RowIndex& ids) {
  const auto forward = [table, &ids](const NodeCall& call) {
    call.runner().rows_of(table).assign(ids, call.in());
  };
  rows.tape().record({.forward = forward}, {rows}, std::nullopt);
}

void copy_out(Tensor values, Matrix out) {
  const auto forward = [out](const NodeCall& call) { call.device().copy(call.in(), out, Write::kAssign); };
  values.tape().record({.forward = forward}, {values}, std::nullopt);
}

Tensor join_columns(std::span<const Tensor> parts) {
  if (parts.size() == 1) return parts.front();
  Shape2d shape{parts.front().rows(), 0};
  for (const Tensor part : parts) {
    expect(part.rows() == shape.rows, "parts with equally many rows");
    shape.cols += part.cols();
  }
  const auto forward = [](const NodeCall& call) {
    for (Index place = 0, first = 0; place < call.inputs(); first += call.in(place++).cols)
      call.device().copy(call.in(place), call.out().col_range({first, call.in(place).cols}), Write::kAssign);
  };
  const auto backward = [](const NodeCall& call) {
    for (Index place = 0, first = 0; place < call.inputs(); ++place) {
      const auto [matrix, write] = call.in_gradient(place);
      if (call.needs_gradient(place))
        call.device().copy(call.out_gradient().col_range({first, matrix.cols}), matrix, write);
      first += matrix.cols;
    }
  };
  return parts.front().tape().record({.forward = forward, .backward = backward}, parts, shape);
}

Tensor columns(Tensor in, Range range) {
  if (range.count == in.cols()) return in;
  const auto forward = [range](const NodeCall& call) {
    call.device().copy(call.in().col_range(range), call.out(), Write::kAssign);
  };
  const auto backward = [range](const NodeCall& call) {
    call.device().copy(call.out_gradient(), call.in_gradient().matrix.col_range(range), Write::kAdd);
  };
  return in.tape().record({.writes = Writes::kOnlyAdds, .forward = forward, .backward = backward}, {in},
                          Shape2d{in.rows(), range.count});
}

// Each copy counts as one long row.
Tensor repeat(Tensor in, Index times) {
  const Index size = in.rows() * in.cols();
  const auto forward = [=](const NodeCall& call) {
    call.device().copy({call.in().data, times, size, 0}, {call.out().data, times, size}, Write::kAssign);
  };
  const auto backward = [=](const NodeCall& call) {
    const auto [matrix, write] = call.in_gradient();
    call.device().sum_columns({call.out_gradient().data, times, size}, matrix.data, write);
  };
  return in.tape().record({.forward = forward, .backward = backward}, {in},
                          Shape2d{times * in.rows(), in.cols()});
}

Tensor place_rows(Tensor in, Ids rows, Index count) {
  expect(in.rows() == std::ssize(rows), "a place for each row");
  const auto forward = [rows](const NodeCall& call) {
    call.device().zero(call.out());
    call.device().scatter_rows(call.in(), rows, call.out(), Write::kAssign);
  };
  const auto backward = [rows](const NodeCall& call) {
    call.device().gather_rows(call.out_gradient(), rows, call.in_gradient().matrix);
  };
  return in.tape().record({.writes = Writes::kOnlyAssigns, .forward = forward, .backward = backward}, {in},
                          Shape2d{count, in.cols()});
}

Tensor take_rows(Tensor in, Ids rows) {
  const auto forward = [rows](const NodeCall& call) {
    call.device().gather_rows(call.in(), rows, call.out());
  };
  const auto backward = [rows](const NodeCall& call) {
    call.device().scatter_rows(call.out_gradient(), rows, call.in_gradient().matrix, Write::kAdd);
  };
  return in.tape().record({.writes = Writes::kOnlyAdds, .forward = forward, .backward = backward}, {in},
                          Shape2d{std::ssize(rows), in.cols()});
}

Tensor expand_rows(Tensor in, const RowIndex& ids) {
  expect(in.rows() == std::ssize(ids.distinct()), "a row for each distinct id");
  const auto forward = [&ids](const NodeCall& call) {
    call.device().gather_rows(call.in(), ids.places(), call.out());
  };
  const auto backward = [&ids](const NodeCall& call) {
    call.device().merge_rows(call.out_gradient(), ids.order(), ids.starts(), call.in_gradient().matrix);
  };
  return in.tape().record({.writes = Writes::kOnlyAssigns, .forward = forward, .backward = backward}, {in},
                          Shape2d{std::ssize(ids.ids()), in.cols()});
}

}  // namespace congru
