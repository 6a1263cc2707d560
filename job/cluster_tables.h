#pragma once

#include <string>
#include <vector>

#include "job/job.h"
#include "job/settings.h"

// The [[hosts]] and [[rules]] of a job file.

namespace congru {

std::vector<Host> read_hosts(const Setting& setting);
// A rule that names a task or a host which the job lacks is a UsageError. `job` has all but its rules.
std::vector<Rule> read_rules(const Setting& setting, const Job& job);

// As TOML, to follow the other tables.
std::string cluster_tables_text(const Job& job);

}  // namespace congru
