#pragma once

#include <string>
#include <vector>

#include "ops/capabilities.h"
#include "ops/device.h"

namespace congru {

// Holds the device's GRU against the CPU's, at the model's own widths and directions. If a GRU is left with
// no way to run, that is an Error. Each wanted fast path is switched on if it passes; for each that does not,
// this returns a sentence that says why.
std::vector<std::string> check_grus(Device& device, Precision precision, const GruUses& uses,
                                    WantedPaths wanted);

}  // namespace congru
