#pragma once

#include <string>
#include <vector>

#include "models/init/chooser.h"

namespace congru {

// The files of a command line as a split of the data. Of pairs, two are the source and the target,
// unless they are tables.
Setting files_setting(const std::string& key, const std::vector<std::string>& files, const DataForm& form);

// Reads the data files, and chooses settings that suit their size.
Suggestion suggest_job(const std::vector<std::string>& files, const Settings& overrides);

}  // namespace congru
