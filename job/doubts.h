#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <string>
#include <string_view>

namespace congru {

// What is most likely a mistake in a user's data, and would give a wrong model or a wrong score.
// docs/tables.md explains each.
enum class Doubt : std::uint8_t {
  kAnswers,
  kEmpty,
  kHeader,
  kLabels,
  kMissing,
  kOverlap,
  kSessions,
  kSpellings,
  kTimes,
  kUnknown,
  kWidths
};

constexpr std::array<std::string_view, 11> kDoubtNames{"answers", "empty",   "header",   "labels",
                                                       "missing", "overlap", "sessions", "spellings",
                                                       "times",   "unknown", "widths"};

// data.accept: the doubts that the user has settled.
class Accepted {
 public:
  void add(Doubt doubt) { doubts_.set(static_cast<std::size_t>(doubt)); }
  void add_all() { doubts_.set(); }
  bool has(Doubt doubt) const { return doubts_.test(static_cast<std::size_t>(doubt)); }
  // As a TOML value.
  std::string spell() const;

  // Unless it is accepted, this is a UsageError that also says how to accept it.
  void raise(Doubt doubt, std::string_view cause_and_fix) const;

 private:
  std::string names(std::string_view quote, std::string_view separator) const;

  std::bitset<kDoubtNames.size()> doubts_;
};

}  // namespace congru
