#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "comm/job.h"
#include "launch/job/values.h"

namespace congru {

// What it means when a key differs from what a run began with.
enum class OnResume {
  kRefused,
  kAllowed,
  kByContent,  // A path: the file may move, but the run's fingerprint covers what it holds.
};

// One key of a job file, bound to its place in a Job.
struct Key {
  std::string_view name;
  std::function<void(const Setting&)> read;
  std::function<std::string()> spell;  // As a TOML value.
  OnResume on_resume = OnResume::kRefused;
};

// Every key, in the order of the reference. They refer to `job`.
std::vector<Key> keys_of(Job& job, Files files = Files::kMustExist);

// A UsageError that suggests the nearest of `known`.
[[noreturn]] void refuse_unknown(const Setting& setting, const std::vector<std::string>& known);

}  // namespace congru
