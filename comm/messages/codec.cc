#include "comm/messages/codec.h"

#include <algorithm>

#include "comm/messages/fields.h"
#include "comm/messages/ranges.h"

namespace congru {
namespace {

constexpr std::uint32_t kMagic = 0x55524743;  // "CGRU"

// Such as the rows of several tables, which were gathered into one room.
void join_neighbours(std::vector<Payload>& payloads) {
  std::size_t kept = 0;
  for (std::size_t at = 1; at < payloads.size(); ++at) {
    Payload& last = payloads[kept];
    const Payload& next = payloads[at];
    if (next.owner == last.owner && last.bytes.data() + padded_size(last) == next.bytes.data()) {
      last.bytes = {last.bytes.data(), padded_size(last) + next.bytes.size()};
    } else {
      payloads[++kept] = next;
    }
  }
  payloads.resize(std::min(payloads.size(), kept + 1));
}

}  // namespace

// ZeroMQ's thread goes round its connections, and writes one frame to each. If all workers had more frames
// for one server than for the others, that server's link would first stand idle, and then hold everyone up.
void join_if_small(std::vector<Payload>& payloads) {
  constexpr std::size_t kMostBytes = 1U << 19U;
  std::size_t size = 0;
  for (const Payload& payload : payloads) size += padded_size(payload);
  if (payloads.size() < 2 || size > kMostBytes) return;
  std::shared_ptr<std::byte[]> joined = std::make_unique_for_overwrite<std::byte[]>(size);
  std::byte* next = joined.get();
  for (const Payload& payload : payloads) {
    std::fill(std::ranges::copy(payload.bytes, next).out, next + padded_size(payload), std::byte{});
    next += padded_size(payload);
  }
  const std::span bytes(joined.get(), size);
  payloads = {{std::move(joined), bytes}};
}

Frames encode_apart(const Envelope& envelope) {
  Frames frames;
  FrameWriter writer(frames);
  writer(kMagic, kProtocolVersion, envelope);
  join_neighbours(frames.payloads);
  return frames;
}

Frames encode(const Envelope& envelope) {
  Frames frames = encode_apart(envelope);
  join_if_small(frames.payloads);
  return frames;
}

Frames version_frames() {
  Frames frames;
  FrameWriter writer(frames);
  writer(kMagic, kProtocolVersion);
  return frames;
}

Envelope decode(const Frames& frames) {
  try {
    FrameReader reader(frames);
    std::uint32_t magic = 0;
    std::uint32_t version = 0;
    reader(magic, version);
    if (magic != kMagic) throw Error("it is not from Congru");
    if (version != kProtocolVersion) {
      throw Error(
          "it is from another version of Congru, which speaks protocol {} and not {}; install one version on "
          "every host",
          version, kProtocolVersion);
    }
    Envelope envelope;
    reader(envelope);
    if (reader.left() != 0) throw Error("it goes on after its last field");
    check_ranges(envelope);
    return envelope;
  } catch (const std::runtime_error& error) {
    throw Error("{}: {}", kUnreadable, error.what());
  }
}

}  // namespace congru
