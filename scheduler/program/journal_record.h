#pragma once

#include <nlohmann/json_fwd.hpp>

#include "scheduler/program/journal.h"

// The journal as a save holds it. See docs/run-folder.md.

namespace congru {

nlohmann::json json_of(const std::vector<Entry>& entries);
std::vector<Entry> entries_in(const nlohmann::json& list);

}  // namespace congru
