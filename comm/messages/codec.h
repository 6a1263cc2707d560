#pragma once

#include <span>
#include <string>
#include <vector>

#include "comm/messages/messages.h"

namespace congru {

// A message as it travels: its fields in the first frame, and then each payload in a frame of its own.
// Neighbours in memory share one, and so do all if they are small.
struct Frames {
  std::string fields;
  std::vector<Payload> payloads;
};

// How the errors of `decode` begin.
constexpr std::string_view kUnreadable = "a message cannot be read";

Frames encode(const Envelope& envelope);
// The same in two halves, of which the first copies no payload.
Frames encode_apart(const Envelope& envelope);
void join_if_small(std::vector<Payload>& payloads);
// How every message begins, in all versions. It tells a peer that was not understood what it is talking to.
Frames version_frames();
// Throws an Error unless the frames are exactly one message of this version, with its numbers in range.
Envelope decode(const Frames& frames);

}  // namespace congru
