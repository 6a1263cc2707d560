#include "comm/net/secret.h"

#include <fmt/ranges.h>
#include <sodium.h>

#include <algorithm>

#include "base/error.h"

namespace congru {
namespace {

void start_sodium() { expect(sodium_init() >= 0, "libsodium to start"); }

}  // namespace

Secret::Secret(std::string_view text, std::string_view origin) {
  start_sodium();
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(kSpace)));
  text_ = text.substr(0, text.find_last_not_of(kSpace) + 1);
  if (text_.size() < kShortest) {
    throw UsageError(
        "the secret in {} has {} characters, and needs at least {}; `openssl rand -hex 32` makes a good one",
        origin, text_.size(), kShortest);
  }
}

Secret Secret::draw() {
  start_sodium();
  Key bytes{};
  randombytes_buf(bytes.data(), bytes.size());
  return {fmt::format("{:02x}", fmt::join(bytes, "")), "a new file"};
}

Secret::Key Secret::derived(std::string_view purpose) const {
  const std::string input = fmt::format("congru {}\n{}", purpose, text_);
  Key key{};
  crypto_generichash(key.data(), key.size(), reinterpret_cast<const unsigned char*>(input.data()),
                     input.size(), nullptr, 0);
  return key;
}

Secret::KeyPair Secret::keys_for(std::string_view purpose) const {
  KeyPair keys{};
  crypto_box_seed_keypair(keys.open.data(), keys.hidden.data(), derived(purpose).data());
  return keys;
}

bool Secret::matches(const Key& key, std::string_view offered) {
  return offered.size() == key.size() && sodium_memcmp(key.data(), offered.data(), key.size()) == 0;
}

Index random_id() {
  start_sodium();
  std::uint64_t bits = 0;
  randombytes_buf(&bits, sizeof bits);
  return static_cast<Index>(bits >> 1U | 1U);
}

}  // namespace congru
