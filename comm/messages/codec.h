#pragma once

#include <span>
#include <string>
#include <vector>

#include "comm/messages/messages.h"

namespace congru {

// A message as it travels: its fields in the first frame, and then each payload in a frame of its own, or
// all in one if they are small.
struct Frames {
  std::string fields;
  std::vector<Payload> payloads;
};

// How the errors of `decode` begin.
constexpr std::string_view kUnreadable = "a message cannot be read";

Frames encode(const Envelope& envelope);
// How every message begins, in all versions. It tells a peer that was not understood what it is talking to.
Frames version_frames();
// Throws an Error unless the frames are exactly one message of this version, with its numbers in range.
Envelope decode(const Frames& frames);

}  // namespace congru
