#pragma once

#include <functional>
#include <span>
#include <vector>

#include "scheduler/placement/plan.h"
#include "scheduler/placement/search.h"

namespace congru {

using Solver = std::function<Solution(std::span<const BoundRule>)>;

// Minimal sets of rules that cannot hold together and share no rule, until the rest can hold. The solver must
// find a placement for no rules.
std::vector<Problem> find_conflicts(std::vector<BoundRule> rules, const Solver& solver);

// "rule 2 (job.toml:9) wants server/* apart by rack"
std::string describe(const BoundRule& bound);

}  // namespace congru
