#include "scheduler/placement/constraints.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "base/wording.h"

namespace congru {
namespace {

// A host has one CPU device, so for tasks on the CPU "device" means the host.
bool by_host(const Rule& rule) { return rule.by == "host" || rule.by == "device"; }

bool admits(const Rule& rule, const Host& host) {
  const auto has = [&](const auto& label) {
    const auto found = host.labels.find(label.first);
    return found != host.labels.end() && found->second == label.second;
  };
  return (rule.hosts.empty() || std::ranges::find(rule.hosts, host.name) != rule.hosts.end()) &&
         std::ranges::all_of(rule.labels, has) &&
         (rule.place == Togetherness::kAny || by_host(rule) || host.labels.contains(rule.by));
}

std::string shortfall(const Host& host, const Load& need, const Load& room) {
  if (need.bytes > room.bytes)
    return fmt::format("{} has {} free", host.name, in_units(std::max<Index>(0, room.bytes)));
  return fmt::format("{} has suitable GPUs for {}", host.name, counted(room.gpu_workers, "worker"));
}

}  // namespace

std::vector<BoundRule> bind_rules(const Job& job) {
  const std::vector<TaskId> tasks = tasks_of(job.cluster);
  std::vector<std::string> names;
  std::ranges::transform(tasks, std::back_inserter(names), &TaskId::name);
  std::vector<BoundRule> rules;
  for (const Rule& rule : job.rules) {
    BoundRule bound{std::ssize(rules) + 1, &rule};
    for (Index task = 0; task < std::ssize(tasks); ++task) {
      const auto names_it = [&](const std::string& pattern) { return matches_task(pattern, names[task]); };
      if (std::ranges::any_of(rule.tasks, names_it)) bound.tasks.push_back(task);
    }
    rules.push_back(std::move(bound));
  }
  return rules;
}

Constraints::Constraints(const Puzzle& given, std::span<const BoundRule> rules) : puzzle(given) {
  form_units(rules);
  for (const BoundRule& bound : rules) add_group(bound);
  for (const BoundRule& bound : rules) restrict_hosts(bound);
  for (Unit& unit : units) check_room(unit);
}

void Constraints::form_units(std::span<const BoundRule> rules) {
  std::vector<Index> leader(puzzle.tasks.size());
  std::iota(leader.begin(), leader.end(), 0);
  const auto root_of = [&](Index task) {
    while (leader[task] != task) task = leader[task] = leader[leader[task]];
    return task;
  };
  for (const auto& [number, rule, tasks] : rules) {
    if (rule->place != Togetherness::kTogether || !by_host(*rule)) continue;
    for (const Index task : tasks) {
      const Index a = root_of(task);
      const Index b = root_of(tasks.front());
      leader[std::max(a, b)] = std::min(a, b);
    }
    // Workers come first, so if any of the tasks is on a GPU, the first is.
    if (rule->by == "device" && tasks.size() > 1 && puzzle.needs[tasks[0]].gpu_workers > 0) {
      const bool both = puzzle.needs[tasks[1]].gpu_workers > 0;
      note({both ? fmt::format("Each worker needs a GPU of its own, so {} and {} cannot share a device.",
                               name_of(tasks[0]), name_of(tasks[1]))
                 : fmt::format(
                       "{} runs on a GPU and {}, like every server, on the CPU, so no device can hold both.",
                       name_of(tasks[0]), name_of(tasks[1])),
            "use by = \"host\" to keep them on one machine"});
    }
  }
  const HostSet all = ~HostSet() >> (kMostHosts - puzzle.hosts.size());
  for (Index task = 0; task < std::ssize(puzzle.tasks); ++task) {
    const Index root = root_of(task);
    if (root == task) units.push_back({.hosts = all});
    unit_of_task_.push_back(root == task ? std::ssize(units) - 1 : unit_of_task_[root]);
    units[unit_of_task_[task]].tasks.push_back(task);
    units[unit_of_task_[task]].need.add(puzzle.needs[task]);
  }
}

const Constraints::Partition& Constraints::partition_by(const std::string& by) {
  const auto [entry, fresh] = partitions.try_emplace(by, Partition{by});
  Partition& partition = entry->second;
  std::map<std::string, Index> parts;
  for (Index index = 0; fresh && index < std::ssize(puzzle.hosts); ++index) {
    const Host& host = puzzle.hosts[index];
    if (by != "host" && !host.labels.contains(by)) {
      partition.part_of_host.push_back(-1);
      continue;
    }
    const auto [part, unseen] =
        parts.try_emplace(by == "host" ? host.name : host.labels.at(by), parts.size());
    if (unseen) partition.names.push_back(part->first);
    partition.hosts_of_part.resize(parts.size());
    partition.hosts_of_part[part->second].push_back(index);
    partition.part_of_host.push_back(part->second);
  }
  return partition;
}

void Constraints::add_group(const BoundRule& bound) {
  const Rule& rule = *bound.rule;
  const bool apart = rule.place == Togetherness::kApart;
  if (rule.place == Togetherness::kAny || (!apart && by_host(rule))) return;
  Group group{apart, &partition_by(by_host(rule) ? "host" : rule.by)};
  std::map<Index, Index> first_task_of_unit;
  for (const Index task : bound.tasks) {
    // A worker's GPUs are its own, so it is apart from everything by device.
    if (rule.by == "device" && puzzle.needs[task].gpu_workers > 0) continue;
    const auto [first, fresh] = first_task_of_unit.try_emplace(unit_of_task_[task], task);
    if (fresh) {
      group.units.push_back(first->first);
      units[first->first].groups.push_back(std::ssize(groups));
    } else if (apart) {
      note({fmt::format("{} and {} would have to share a host, and also be apart.", name_of(first->second),
                        name_of(task))});
    }
  }
  groups.push_back(std::move(group));
}

void Constraints::restrict_hosts(const BoundRule& bound) {
  HostSet admitted;
  for (std::size_t host = 0; host < puzzle.hosts.size(); ++host)
    admitted[host] = admits(*bound.rule, puzzle.hosts[host]);
  for (const Index task : bound.tasks) {
    if ((units[unit_of_task_[task]].hosts &= admitted).any() || clash) continue;
    if (admitted.any()) {
      note(
          {fmt::format("No host satisfies all of these rules for {}.", names_of({&unit_of_task_[task], 1}))});
    } else {
      std::set<std::string> present;
      for (const Host& host : puzzle.hosts) {
        for (const auto& [label, value] : host.labels) present.insert(fmt::format("{} = {}", label, value));
      }
      note({fmt::format("No host{} has the labels that this needs. The hosts' labels are: {}.",
                        bound.rule->hosts.empty() ? "" : " that it allows",
                        listed({present.begin(), present.end()})),
            "correct the label's spelling, or add it to a host's `labels`"});
    }
  }
}

void Constraints::check_room(Unit& unit) {
  const HostSet open = unit.hosts;
  for (std::size_t host = 0; host < puzzle.hosts.size(); ++host) {
    if (!unit.need.fits_in(puzzle.rooms[host])) unit.hosts.reset(host);
  }
  if (unit.hosts.any() || clash) return;
  std::vector<std::string> lacks;
  for (std::size_t host = 0; host < puzzle.hosts.size(); ++host) {
    if (open[host]) lacks.push_back(shortfall(puzzle.hosts[host], unit.need, puzzle.rooms[host]));
  }
  const Index index = &unit - units.data();
  const std::string gpus =
      unit.need.gpu_workers > 0 ? " and GPUs for " + counted(unit.need.gpu_workers, "worker") : "";
  note(
      {fmt::format("{} {} {} of memory{} on one host, but {}.", names_of({&index, 1}),
                   unit.tasks.size() == 1 ? "needs" : "need", in_units(unit.need.bytes), gpus, listed(lacks)),
       "allow a larger host"});
}

std::string Constraints::names_of(std::span<const Index> some_units) const {
  std::vector<Index> tasks;
  for (const Index unit : some_units)
    tasks.insert(tasks.end(), units[unit].tasks.begin(), units[unit].tasks.end());
  std::ranges::sort(tasks);
  std::vector<std::string> names;
  std::ranges::transform(tasks, std::back_inserter(names), [&](Index task) { return name_of(task); });
  return listed(names);
}

}  // namespace congru
