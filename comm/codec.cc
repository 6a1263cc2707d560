#include "comm/codec.h"

#include "comm/fields.h"
#include "comm/ranges.h"

namespace congru {
namespace {

constexpr std::uint32_t kMagic = 0x55524743;  // "CGRU"

}  // namespace

Frames encode(const Envelope& envelope) {
  Frames frames;
  FrameWriter writer(frames);
  writer(kMagic, kProtocolVersion, envelope);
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
