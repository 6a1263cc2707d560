#pragma once

#include <span>
#include <string>
#include <vector>

#include "comm/messages.h"

namespace congru {

// A message as it travels: its fields in the first frame, and each payload in a frame of its own.
struct Frames {
  std::string fields;
  std::vector<Payload> payloads;
};

Frames encode(const Envelope& envelope);
// Throws an Error unless the frames are exactly one message of this version.
Envelope decode(const Frames& frames);

}  // namespace congru
