#pragma once

#include <functional>

#include "models/tape/tape.h"

namespace congru {

// Records a training pass over that many sequences of that length. The tape has begun.
using RecordSample = std::function<void(Tape& tape, Index lanes, Index length)>;

// These learn what a model needs by recording its forward pass, without computing it.

// Fills in the workload's operations, GRUs, rows and memory, for sequences of at most `length`.
void measure_training(ModelInfo& model_info, const RecordSample& record, double dropout, Index length);
// At least what evaluating takes, for that many padded tokens in sequences of at most `length`.
Index evaluation_floats(const ModelInfo& model_info, const RecordSample& record, Index tokens, Index length);

}  // namespace congru
