#pragma once

#include <memory>

#include "models/kind.h"

namespace congru {

// For measuring the store alone: a model that pulls and pushes every parameter, and computes nothing. Of a
// table it takes `model.samples` rows, which differ from step to step.
std::unique_ptr<Model> traffic_model(const Parts& parts);

// For a model of one table. A slice pulls all the rows that one server has, and pushes none.
std::unique_ptr<Model> link_traffic_model(const Parts& parts);
// That server. In each step, every worker has another.
constexpr Index server_measured(Index step, Index slice, Index servers) { return (step + slice) % servers; }

}  // namespace congru
