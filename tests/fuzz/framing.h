#pragma once

#include "comm/messages/codec.h"

// Several messages in one input: each frame ends with a mark that says whether another of its message
// follows.

namespace congru::test {

constexpr std::string_view kMark = "\xFE\xED";

inline std::string spelt(const Frames& frames) {
  std::string text = frames.fields;
  for (const Payload& payload : frames.payloads)
    text.append(kMark).append("+").append(reinterpret_cast<const char*>(payload.bytes.data()),
                                          payload.bytes.size());
  return text.append(kMark).append(".");
}

inline Frames take_frames(std::string_view& input) {
  bool more = false;
  const auto take = [&] {
    const std::string_view frame = input.substr(0, input.find(kMark));
    input.remove_prefix(std::min(input.size(), frame.size() + kMark.size()));
    more = input.starts_with('+');
    input.remove_prefix(input.empty() ? 0 : 1);
    return frame;
  };
  Frames frames{std::string(take())};
  while (more) {
    // A copy of its own, so that reading past its end shows.
    const std::string_view frame = take();
    const auto owner = std::make_shared<std::vector<char>>(frame.begin(), frame.end());
    frames.payloads.push_back({owner, std::as_bytes(std::span(*owner))});
  }
  return frames;
}

}  // namespace congru::test
