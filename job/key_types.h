#pragma once

#include <fmt/ranges.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "job/keys.h"

// Makes the Key for a value of each common type.

namespace congru::key {

constexpr const char* kNone = "\"none\"";
constexpr Index kMostSteps = 4'294'967'295;  // Random numbers are keyed by 32 bits of the step and the seed.
constexpr Bounds kShare{0, 1, false};

inline Key flag(std::string_view name, bool& value) {
  return {std::string(name), [&](const Setting& setting) { value = read_flag(setting); },
          [&] { return fmt::to_string(value); }};
}

inline Key integer(std::string_view name, Index& value, Index lowest, Index highest) {
  return {std::string(name),
          [=, &value](const Setting& setting) { value = read_integer(setting, lowest, highest); },
          [&] { return fmt::to_string(value); }};
}

inline Key integer(std::string_view name, std::optional<Index>& value, Index lowest, Index highest) {
  return {std::string(name),
          [=, &value](const Setting& setting) {
            value = is_none(setting) ? std::nullopt : std::optional(read_integer(setting, lowest, highest));
          },
          [&] { return value ? fmt::to_string(*value) : kNone; }};
}

inline Key number(std::string_view name, double& value, Bounds bounds) {
  return {std::string(name), [=, &value](const Setting& setting) { value = read_number(setting, bounds); },
          [&] { return fmt::to_string(value); }};
}

// `names` is in the order of the enumeration.
template <class Enum>
Key choice(std::string_view name, Enum& value, const std::vector<std::string_view>& names) {
  return {std::string(name),
          [=, &value](const Setting& setting) { value = static_cast<Enum>(read_choice(setting, names)); },
          [=, &value] { return toml_string(names[static_cast<std::size_t>(value)]); }};
}

inline Key text(std::string_view name, std::string& value) {
  return {std::string(name),
          [&](const Setting& setting) { value = is_none(setting) ? "" : read_text(setting); },
          [&] { return value.empty() ? kNone : toml_string(value); }};
}

// "none", one text, or a list.
inline std::string spell_texts(const std::vector<std::string>& texts) {
  std::vector<std::string> spelt;
  for (const std::string& text : texts) spelt.push_back(toml_string(text));
  if (spelt.size() > 1) return fmt::format("[\n  {},\n]", fmt::join(spelt, ",\n  "));
  return spelt.empty() ? kNone : spelt.front();
}

inline Key changeable(Key key) {
  key.on_resume = OnResume::kMayChange;
  return key;
}

inline Key resumable(Key key) {
  key.on_resume = OnResume::kAllowed;
  return key;
}

}  // namespace congru::key
