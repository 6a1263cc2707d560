#pragma once

#include <span>

#include "ops/capabilities.h"
#include "ops/collective.h"
#include "ops/device.h"

// Checks that take milliseconds, for a device that is about to be trusted with a run. Each throws an Error
// that names what came out wrong.

namespace congru {

// Runs a small case of each use on the device and on the CPU.
void check_known_answers(Device& device, Precision precision, std::span<const Use> uses);

// On every rank at once.
void check_all_reduce(Device& device, Collective& collective, Index rank, Index ranks);

}  // namespace congru
