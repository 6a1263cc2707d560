#pragma once

#include <string>
#include <vector>

#include "models/init/chooser.h"

namespace congru {

// The files of a command line as a split of the data. Of pairs, two are the source and the target,
// unless they are tables.
Setting files_setting(const std::string& key, const std::vector<std::string>& files, const DataForm& form);

// Chooses the keys that the user has left open, to suit the data, which it reads if there are any such.
Suggestion suggest_job(const Settings& given, ScanProgress* progress);

}  // namespace congru
