#pragma once

#include "models/examples/example_kind.h"

namespace congru::translator {

std::unique_ptr<ExampleNetwork> make_network(ParameterList& list, const Job& job, Sizes sizes);

}  // namespace congru::translator
