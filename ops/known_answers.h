#pragma once

#include <span>

#include "ops/capabilities.h"
#include "ops/collective.h"
#include "ops/device.h"

// Quick checks of a device that is about to be trusted with a run. Each throws an Error that names what came
// out wrong.

namespace congru {

// Runs a small case of each use on the device and on the CPU. See check_grus for what it returns.
std::vector<std::string> check_known_answers(Device& device, Precision precision, std::span<const Use> uses,
                                             const GruUses& grus, WantedPaths wanted = {});

// On every rank at once.
void check_collective(Device& device, Collective& collective, Index rank, Index ranks);

}  // namespace congru
