#include "comm/codec.h"

#include "comm/fields.h"

namespace congru {
namespace {

constexpr std::uint32_t kMagic = 0x55524743;  // "CGRU"

}  // namespace

Frames encode(const Envelope& envelope) {
  Frames frames;
  FrameWriter writer(frames);
  writer(kMagic, kProtocolVersion, envelope.from, envelope.message);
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
      throw Error("it speaks protocol {}, and this congru speaks {}", version, kProtocolVersion);
    }
    Envelope envelope;
    reader(envelope.from, envelope.message);
    if (reader.left() != 0) throw Error("it goes on after its last field");
    return envelope;
  } catch (const std::runtime_error& error) {
    throw Error("a message cannot be read: {}", error.what());
  }
}

}  // namespace congru
