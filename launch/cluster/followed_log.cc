#include "launch/cluster/followed_log.h"

#include <algorithm>

namespace congru {

std::string FollowedLog::take(bool writer_ended) {
  constexpr Index kMostBytes = 1 << 20;
  std::string text;
  try {
    text.resize(std::clamp<Index>(file_.size() - read_to_, 0, kMostBytes));
    file_.read(read_to_, std::as_writable_bytes(std::span(text)));
  } catch (const StaleFile&) {
    return "";
  }
  const std::size_t whole = text.rfind('\n') + 1;
  if (whole > 0 || (!writer_ended && std::ssize(text) < kMostBytes)) text.resize(whole);
  read_to_ += std::ssize(text);
  return text;
}

}  // namespace congru
