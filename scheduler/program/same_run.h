#pragma once

#include "scheduler/program/store_record.h"

// Whether a program may resume from a save, and with what.

namespace congru {

// `calls` are those that the program has made so far. A save of another run is a UsageError.
void check_same_run(const Path& folder, const SavedStore& saved, const Declare& declared,
                    const std::vector<Entry>& calls);
Index seed_to_resume_with(const SavedStore& saved, const Declare& declared);
// These two are for the user to hear.
std::optional<std::string> changed_start(const StoreProgress& saved, const std::vector<Entry>& calls);
std::optional<std::string> changed_rate(const StoreProgress& saved, const Declare& declared);

}  // namespace congru
