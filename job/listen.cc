#include "job/listen.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

namespace congru {

std::string with_port(const std::string& host, Index port) {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

std::optional<Listen> split_port(std::string_view text) {
  std::string_view host = text;
  std::optional<std::string_view> digits;
  if (const std::size_t colon = text.rfind(':');
      text.find_first_not_of("0123456789") == std::string_view::npos) {
    host = {};
    digits = text;
  } else if (colon != std::string_view::npos && (colon == text.find(':') || text[colon - 1] == ']')) {
    host = text.substr(0, colon);
    digits = text.substr(colon + 1);
  }
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  Listen listen{host == "*" || host == "0.0.0.0" || host == "::" ? "" : std::string(host)};
  if (listen.host.find_first_of("[]/ ,") != std::string::npos) return std::nullopt;
  if (!digits || *digits == "*") return listen;
  const auto [end, error] = std::from_chars(digits->begin(), digits->end(), listen.port);
  if (error != std::errc{} || end != digits->end() || listen.port < 0 || listen.port > 65535)
    return std::nullopt;
  return listen;
}

}  // namespace congru
