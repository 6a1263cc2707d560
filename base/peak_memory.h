#pragma once

#include "base/index.h"

namespace congru {

// This process's highest resident size, in bytes, since its start or since it was last forgotten.
Index peak_memory();
void forget_peak_memory();

}  // namespace congru
