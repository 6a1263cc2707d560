#pragma once

#include <map>
#include <string>
#include <vector>

#include "launch/job/settings.h"

namespace congru {

struct Suggestion {
  Settings settings;  // With the user's own on top.
  std::string summary;
  std::map<std::string, std::string, std::less<>> reasons;  // By key.
};

// Reads the text files, and chooses settings that suit their size.
Suggestion suggest_job(const std::vector<std::string>& files, const Settings& overrides);

}  // namespace congru
