#include "scheduler/placement/conflicts.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/wording.h"

namespace congru {
namespace {

using Rules = std::vector<BoundRule>;

Rules joined(Rules first, std::span<const BoundRule> second) {
  first.insert(first.end(), second.begin(), second.end());
  std::ranges::sort(first, {}, &BoundRule::number);
  return first;
}

// Junker's QuickXplain: a minimal part of `suspects` that conflicts with `given`, by halving. Together they
// conflict, and `given` alone does not.
Rules culprits(const Rules& given, std::span<const BoundRule> suspects,
               const std::function<bool(const Rules&)>& conflict) {
  if (suspects.size() == 1) return {suspects.front()};
  const auto first = suspects.first(suspects.size() / 2);
  const auto second = suspects.subspan(first.size());
  const auto needed_of = [&](const Rules& with, std::span<const BoundRule> part) {
    return conflict(with) ? Rules{} : culprits(with, part, conflict);
  };
  const Rules of_second = needed_of(joined(given, first), second);
  return joined(of_second, of_second.empty() ? culprits(given, first, conflict)
                                             : needed_of(joined(given, of_second), first));
}

Problem problem_of(const Rules& rules, const Clash& clash, bool minimal) {
  const bool single = rules.size() == 1;
  Problem problem{single ? "This rule cannot hold:" : "These rules cannot all hold:"};
  for (const BoundRule& bound : rules) {
    problem.rules.push_back(bound.number);
    problem.message += "\n  " + describe(bound);
  }
  problem.message +=
      "\n" + (clash.fact.empty()
                  ? "Every way to place these tasks breaks a rule, or overfills a host's memory or GPUs."
                  : clash.fact);
  if (!minimal)
    problem.message +=
        "\nThe search reached its limit, so some of the rules listed may not be part of the conflict.";
  problem.fix = fmt::format("{}remove or loosen {}, or give it prefer = true",
                            clash.remedy.empty() ? "" : clash.remedy + "; or ",
                            single ? "the rule" : "any one of the rules");
  return problem;
}

}  // namespace

std::vector<Problem> find_conflicts(std::vector<BoundRule> rules, const Solver& solver) {
  std::vector<Problem> problems;
  while (!rules.empty() && solver(rules).kind == Solution::kImpossible) {
    bool decided = true;
    const Rules found = culprits({}, rules, [&](const Rules& some) {
      const Solution::Kind kind = solver(some).kind;
      decided = decided && kind != Solution::kUndecided;
      return kind == Solution::kImpossible;
    });
    problems.push_back(problem_of(found, solver(found).clash, decided));
    const std::vector<Index>& numbers = problems.back().rules;
    std::erase_if(rules,
                  [&](const BoundRule& bound) { return std::ranges::binary_search(numbers, bound.number); });
  }
  return problems;
}

std::string describe(const BoundRule& bound) {
  const Rule& rule = *bound.rule;
  std::vector<std::string> demands;
  if (rule.place != Togetherness::kAny) {
    demands.push_back(
        fmt::format("{} by {}", rule.place == Togetherness::kApart ? "apart" : "together", rule.by));
  }
  if (!rule.hosts.empty())
    demands.push_back(fmt::format("on the host{} {}", rule.hosts.size() > 1 ? "s" : "", listed(rule.hosts)));
  for (const auto& [label, value] : rule.labels)
    demands.push_back(fmt::format("where {} is {}", label, value));
  return fmt::format("rule {} ({}) wants {} {}", bound.number, rule.origin, listed(rule.tasks),
                     fmt::join(demands, ", "));
}

}  // namespace congru
