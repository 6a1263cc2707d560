#pragma once

#include "models/tape/tape.h"
#include "ops/pooling.h"

// What a forward pass is made of. Lists of ids, indexes and host values must stay as they are until the tape
// has run. `lengths` has each lane's real time steps.

namespace congru {

// Into the pass.

// A constant from the host, row after row.
Tensor upload(Tape& tape, std::span<const float> values, Index cols);
// A row of the table for each id, however the table is stored.
Tensor look_up(Tape& tape, ParameterId table, const RowIndex& ids);

// Out of the pass.

// Gives a carried table these rows for the next step.
void carry(Tensor rows, ParameterId table, const RowIndex& ids);
// To memory of the device, which outlasts the pass.
void copy_out(Tensor values, Matrix out);

// Arithmetic.

// in * weight^T + bias. The bias may be absent.
Tensor linear(Tensor in, Tensor weight, Tensor bias = {});
Tensor add(Tensor one, Tensor other);
Tensor scale(Tensor in, float factor);
Tensor tanh(Tensor in);
Tensor relu(Tensor in);
// values * sigmoid(gates)
Tensor gated(Tensor values, Tensor gates);
// At the job's rate, on a sequence of the slice's lanes or on a row for each lane. Inference leaves it out.
Tensor dropout(Tensor in);

// Rows and columns.

Tensor join_columns(std::span<const Tensor> parts);
inline Tensor join_columns(std::initializer_list<Tensor> parts) {
  return join_columns(std::span(parts.begin(), parts.size()));
}
Tensor columns(Tensor in, Range range);
// Copies of the whole, one below the other. A row for each lane thus becomes a sequence.
Tensor repeat(Tensor in, Index times);
// out[rows[i]] = in[i], among `count` rows of zeros. The rows are distinct.
Tensor place_rows(Tensor in, Ids rows, Index count);
// out[i] = in[rows[i]]. In training, the rows are distinct.
Tensor take_rows(Tensor in, Ids rows);
// The same for rows that repeat. `in` has a row for each of the distinct ids, in their order.
Tensor expand_rows(Tensor in, const RowIndex& ids);

// Sequences.

// A row for each lane.
Tensor pool(Pool kind, Tensor sequence, Ids lengths);
// softmax(queries * keys^T) * values, within each lane. `lengths` are those of the keys and values.
Tensor attend(Tensor queries, Tensor keys, Tensor values, Ids lengths);
// queries * keys^T within each lane: a row for each query, and a column for each of the keys' steps.
Tensor lane_products(Tensor queries, Tensor keys, Index lanes);

struct GruInput {
  Tensor sequence;
  Index lanes = 0;
  Ids lengths;           // Empty if every lane is full.
  Tensor initial_state;  // [lanes, cells * hidden], or absent for zeros.
  bool wants_final_state = false;
  bool has_tokens = false;  // See GruForward.
};
struct GruOutput {
  Tensor sequence;     // Zero at padding.
  Tensor final_state;  // If it was wanted.
};
// Its parameters are four for each cell, in the order of GruCell, from `first_weight` on.
GruOutput gru(const GruShape& shape, ParameterId first_weight, const GruInput& input);

// Losses, for training. Each row is one prediction. A step's gradient is the mean over all predictions.

// The cross entropy of linear(features, weight, bias).
void softmax_loss(Tensor features, Tensor weight, Tensor bias, Ids targets, double smoothing);
// `vectors` and `offsets` have a row for each target and then for each negative. See Softmax::train_sampled.
void sampled_softmax_loss(Tensor features, Tensor vectors, Tensor offsets, Ids targets, Ids negatives);
// The cross entropy of each lane's row of scores, over its first `lengths` columns.
void position_loss(Tensor scores, Ids lengths, Ids targets);

}  // namespace congru
