#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "comm/messages/control.h"

namespace congru {

// What a peer must know to take part in a job. It never travels: the links use keys derived from it.
class Secret {
 public:
  using Key = std::array<std::uint8_t, 32>;
  struct KeyPair {
    Key open;
    Key hidden;
  };

  static constexpr std::size_t kShortest = 16;

  // White space around it does not count. One that is too short is a UsageError that names `origin`.
  Secret(std::string_view text, std::string_view origin);
  static Secret draw();

  const std::string& text() const { return text_; }
  KeyPair listener_keys() const { return keys_for("listener"); }
  KeyPair caller_keys() const { return keys_for("caller"); }
  // For links that are not encrypted. Whoever overhears it learns nothing of the secret or of another run.
  Key password(RunId run) const { return derived("password " + std::to_string(run)); }

  // In a time that does not depend on where they differ.
  static bool matches(const Key& key, std::string_view offered);

 private:
  Key derived(std::string_view purpose) const;
  KeyPair keys_for(std::string_view purpose) const;

  std::string text_;
};

// Unpredictable, and above 0.
Index random_id();

}  // namespace congru
