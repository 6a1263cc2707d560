#pragma once

#include "models/examples/example_kind.h"

namespace congru::classifier {

std::unique_ptr<ExampleNetwork> make_network(ParameterList& list, const Job& job, Sizes sizes);

}  // namespace congru::classifier
