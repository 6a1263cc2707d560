#pragma once

#include <map>
#include <string>
#include <vector>

#include "job/job.h"
#include "job/settings.h"

namespace congru {

struct Suggestion {
  Settings settings;  // The user's own settings override these.
  std::string summary;
  std::map<std::string, std::string, std::less<>> reasons;  // By key.
};

// The origin of the settings that are chosen for the user.
constexpr const char* kSuggested = "the job that `congru init` suggests";

// The files of a command line as a split of the data. A translator's two are its source and its target,
// unless they are tables.
Setting files_setting(const std::string& key, const std::vector<std::string>& files, ModelKind kind);

// Reads the data files, and chooses settings that suit their size.
Suggestion suggest_job(const std::vector<std::string>& files, const Settings& overrides);

}  // namespace congru
