#pragma once

#include <span>

namespace congru {

bool all_finite(std::span<const float> values);

}  // namespace congru
