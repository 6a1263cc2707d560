#pragma once

#include <memory>

#include "worker/kind.h"

namespace congru {

// For measuring the store alone: a model that pulls and pushes every parameter, and computes nothing. Of a
// table it takes `model.samples` rows, which differ from step to step.
std::unique_ptr<Model> traffic_model(const Parts& parts);

}  // namespace congru
