#pragma once

#include "comm/messages/messages.h"

namespace congru {

// Throws an Error if a number is one that no job could give. Whether it fits this job is for the role to say.
void check_ranges(const Envelope& envelope);

}  // namespace congru
