#include "scheduler/placement/search.h"

#include <algorithm>
#include <array>

#include "scheduler/placement/bounds.h"

namespace congru {
namespace {

// Numbers things so that those with equal descriptions get equal numbers.
template <class Describe>
std::vector<Index> kinds_of(Index count, const Describe& describe) {
  std::map<std::vector<Index>, Index> seen;
  std::vector<Index> kinds;
  for (Index index = 0; index < count; ++index)
    kinds.push_back(seen.try_emplace(describe(index), index).first->second);
  return kinds;
}

// Depth-first search that strikes out the choices that each placement excludes. Three things keep it short:
// a failure is followed by counting bounds; what fails for a unit or an empty host fails for those just like
// it; and it starts again now and then, with the units that failed most going first. Each attempt may fail
// twice as often as the one before, so one is finally exhaustive.
class Search {
 public:
  Search(const Constraints& constraints, Index& steps_left)
      : constraints_(constraints),
        units_(std::ssize(constraints.units)),
        hosts_(std::ssize(constraints.puzzle.hosts)),
        steps_left_(steps_left),
        partial_{std::vector<Index>(units_, -1), {}, constraints.puzzle.rooms},
        residents_(hosts_),
        placed_in_group_(constraints.groups.size()) {
    for (const Constraints::Unit& unit : constraints.units) {
      partial_.choices.push_back(unit.hosts);
      choice_counts_.push_back(static_cast<Index>(unit.hosts.count()));
      weights_.push_back(std::ssize(unit.groups) + std::ssize(unit.tasks));
    }
  }

  Solution run() {
    if (const auto shortage = bound()) return {Solution::kImpossible, {}, shortage->clash};
    Solution solution;
    for (Index allowance = 16; solution.kind == Solution::kUndecided && steps_left_ > 0; allowance *= 2) {
      failures_left_ = allowance;
      solution.kind = extend();
    }
    if (solution.kind != Solution::kFound) return solution;
    solution.host_of_task.resize(constraints_.puzzle.tasks.size());
    for (Index unit = 0; unit < units_; ++unit) {
      for (const Index task : constraints_.units[unit].tasks)
        solution.host_of_task[task] = partial_.host_of_unit[unit];
    }
    return solution;
  }

 private:
  bool is_open(Index unit) const { return partial_.host_of_unit[unit] < 0; }
  bool is_empty(Index host) const { return residents_[host] == std::array<Index, 2>{}; }
  std::size_t role_of(Index task) const {
    return constraints_.puzzle.tasks[task].role == RoleKind::kWorker ? 0 : 1;
  }

  std::optional<Shortage> bound() {
    Index steps = 0;
    std::optional<Shortage> shortage = find_shortage(constraints_, partial_, steps);
    steps_left_ -= steps;
    return shortage;
  }

  Solution::Kind extend() {
    const Index unit = most_constrained();
    if (unit < 0) return Solution::kFound;
    const std::size_t entry = struck_.size();
    Solution::Kind kind = Solution::kImpossible;
    while (kind == Solution::kImpossible) {
      steps_left_ -= 4 * (units_ + hosts_);
      const Index host = least_loaded(unit);
      const std::size_t before = struck_.size();
      kind = put(unit, host) ? extend() : Solution::kImpossible;
      if (kind == Solution::kFound) return kind;
      move(unit, host, -1);
      restore(before);
      if (kind == Solution::kUndecided || !rule_out(unit, host)) break;
      if (--failures_left_ < 0 || steps_left_ <= 0) kind = Solution::kUndecided;
      if (const auto shortage = bound()) {
        for (const Index culprit : shortage->units) ++weights_[culprit];
        kind = Solution::kImpossible;
        break;
      }
    }
    restore(entry);
    // A long way back up is also a sign that the order was poor.
    return kind == Solution::kImpossible && entry > 0 && (failures_left_ < 0 || steps_left_ <= 0)
               ? Solution::kUndecided
               : kind;
  }

  Index most_constrained() const {
    Index best = -1;
    for (Index unit = 0; unit < units_; ++unit) {
      if (!is_open(unit)) continue;
      if (best < 0 || choice_counts_[unit] * weights_[best] < choice_counts_[best] * weights_[unit])
        best = unit;
    }
    return best;
  }

  Index least_loaded(Index unit) const {
    const std::size_t role = role_of(constraints_.units[unit].tasks.front());
    const auto load = [&](Index host) {
      return std::pair(residents_[host][role], residents_[host][1 - role]);
    };
    Index best = -1;
    for (Index host = 0; host < hosts_; ++host) {
      if (partial_.choices[unit][host] && (best < 0 || load(host) < load(best))) best = host;
    }
    return best;
  }

  // Onto the host with a `way` of 1, and off it with -1.
  void move(Index unit, Index host, Index way) {
    const Constraints::Unit& moved = constraints_.units[unit];
    partial_.host_of_unit[unit] = way > 0 ? host : -1;
    partial_.rooms[host].add(moved.need, -way);
    for (const Index task : moved.tasks) residents_[host][role_of(task)] += way;
    for (const Index group : moved.groups) placed_in_group_[group] += way;
  }

  // Like `strike` and `rule_out`, it returns false if that leaves some unit without a choice.
  bool put(Index unit, Index host) {
    move(unit, host, 1);
    for (Index other = 0; other < units_; ++other) {
      if (!constraints_.units[other].need.fits_in(partial_.rooms[host]) && !strike(other, host)) return false;
    }
    return std::ranges::all_of(constraints_.units[unit].groups,
                               [&](Index group) { return narrow(group, host); });
  }

  bool narrow(Index index, Index chosen) {
    const Constraints::Group& group = constraints_.groups[index];
    if (!group.apart && placed_in_group_[index] > 1) return true;
    const auto& parts = group.partition->hosts_of_part;
    const Index chosen_part = group.partition->part_of_host[chosen];
    for (Index part = group.apart ? chosen_part : 0;
         part < (group.apart ? chosen_part + 1 : std::ssize(parts)); ++part) {
      if (!group.apart && part == chosen_part) continue;
      steps_left_ -= std::ssize(parts[part]) * std::ssize(group.units);
      for (const Index host : parts[part]) {
        if (!std::ranges::all_of(group.units, [&](Index other) { return strike(other, host); })) return false;
      }
    }
    return true;
  }

  bool rule_out(Index unit, Index host) {
    if (unit_kinds_.empty()) classify();
    for (Index twin_host = 0; twin_host < hosts_; ++twin_host) {
      const bool alike = is_empty(host) && is_empty(twin_host) && host_kinds_[twin_host] == host_kinds_[host];
      if (twin_host != host && !alike) continue;
      steps_left_ -= units_;
      for (Index twin = 0; twin < units_; ++twin) {
        if (unit_kinds_[twin] == unit_kinds_[unit] && !strike(twin, twin_host)) return false;
      }
    }
    return true;
  }

  void classify() {
    unit_kinds_ = kinds_of(units_, [&](Index index) {
      const Constraints::Unit& unit = constraints_.units[index];
      std::vector<Index> traits{unit.need.bytes, unit.need.gpu_workers};
      for (Index host = 0; host < hosts_; ++host) traits.push_back(unit.hosts[host] ? 1 : 0);
      traits.insert(traits.end(), unit.groups.begin(), unit.groups.end());
      return traits;
    });
    host_kinds_ = kinds_of(hosts_, [&](Index host) {
      std::vector<Index> traits{constraints_.puzzle.rooms[host].bytes,
                                constraints_.puzzle.rooms[host].gpu_workers};
      for (const Constraints::Unit& unit : constraints_.units) traits.push_back(unit.hosts[host] ? 1 : 0);
      for (const auto& [by, partition] : constraints_.partitions) {
        if (by != "host") traits.push_back(partition.part_of_host[host]);
      }
      return traits;
    });
  }

  bool strike(Index unit, Index host) {
    if (!is_open(unit) || !partial_.choices[unit][host]) return true;
    partial_.choices[unit][host] = false;
    struck_.emplace_back(unit, host);
    if (--choice_counts_[unit] == 0) ++weights_[unit];
    return choice_counts_[unit] > 0;
  }

  void restore(std::size_t size) {
    for (; struck_.size() > size; struck_.pop_back()) {
      partial_.choices[struck_.back().first][struck_.back().second] = true;
      ++choice_counts_[struck_.back().first];
    }
  }

  const Constraints& constraints_;
  Index units_;
  Index hosts_;
  Index& steps_left_;
  Index failures_left_ = 0;
  Partial partial_;
  std::vector<Index> choice_counts_;
  std::vector<Index> weights_;
  std::vector<std::array<Index, 2>> residents_;  // Each host's workers and servers.
  std::vector<Index> placed_in_group_;
  std::vector<std::pair<Index, Index>> struck_;  // Units and hosts, in the order of striking.
  std::vector<Index> unit_kinds_;
  std::vector<Index> host_kinds_;
};

}  // namespace

Solution solve(const Puzzle& puzzle, std::span<const BoundRule> rules, Index& steps_left) {
  const Constraints constraints(puzzle, rules);
  if (constraints.clash) return {Solution::kImpossible, {}, *constraints.clash};
  return Search(constraints, steps_left).run();
}

}  // namespace congru
