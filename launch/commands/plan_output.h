#pragma once

#include <string>

#include "scheduler/placement/plan.h"

// A verdict for people, scripts and Graphviz.

namespace congru {

std::string plan_table(const Job& job, const ModelInfo& model_info, const Plan& plan);
std::string plan_json(const ModelInfo& model_info, const Verdict& verdict);
std::string plan_dot(const Job& job, const Plan& plan);

}  // namespace congru
