#pragma once

#include <array>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "job/job.h"
#include "job/values.h"

namespace congru {

// In the order of TokenKind, and of BleuTokens.
constexpr std::array<std::string_view, 4> kTokenNames{"word", "char", "punctuation", "subword"};
constexpr std::array<std::string_view, 5> kBleuNames{"auto", "none", "13a", "zh", "char"};

inline std::string_view name_of(TokenKind kind) { return kTokenNames.at(static_cast<std::size_t>(kind)); }

// What it means when a key differs from what a run began with.
enum class OnResume {
  kRefused,
  kAllowed,
  kMayChange,  // It stays unless it is given. The run's fingerprint covers what it does to the data.
  kByContent,  // A path: the file may move, but the run's fingerprint covers what it holds.
};

// One key of a job file, bound to its place in a Job.
struct Key {
  std::string name;
  std::function<void(const Setting&)> read;
  std::function<std::string()> spell;  // As a TOML value.
  OnResume on_resume = OnResume::kRefused;
};

// Every key, in the order of the reference. They refer to `job`.
std::vector<Key> keys_of(Job& job, Files files = Files::kMustExist);
// Those under [data].
std::vector<Key> data_keys(DataSpec& data, Files files);

// "data.columns.text", "data.tokens.source" and their like, each of which sets one entry of a key's table.
std::vector<Key> entry_keys(DataSpec& data);

// The key with that name. An unknown name is a UsageError.
const Key& key_for(const Setting& setting, const std::vector<Key>& keys);
// A UsageError that suggests the nearest of `known`.
[[noreturn]] void refuse_unknown(const Setting& setting, const std::vector<std::string>& known);

}  // namespace congru
