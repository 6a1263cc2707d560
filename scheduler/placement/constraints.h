#pragma once

#include <bitset>
#include <limits>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "job/task_id.h"

// A placement question, reduced to units that each need one host.

namespace congru {

using HostSet = std::bitset<kMostHosts>;

// What tasks take of a host, or what it has left.
struct Load {
  static constexpr Index kUnlimited = std::numeric_limits<Index>::max() / (4 * kMostHosts);

  Index bytes = 0;
  Index gpu_workers = 0;

  bool fits_in(const Load& room) const { return bytes <= room.bytes && gpu_workers <= room.gpu_workers; }
  void add(const Load& other, Index times = 1) {
    bytes += times * other.bytes;
    gpu_workers += times * other.gpu_workers;
  }
};

// The tasks' needs and the hosts' room, for one choice of devices.
struct Puzzle {
  std::span<const Host> hosts;
  std::vector<Load> rooms;  // By host.
  std::vector<TaskId> tasks;
  std::vector<Load> needs;  // By task.
};

// A rule, with the tasks that it names as places in Puzzle::tasks.
struct BoundRule {
  Index number = 0;
  const Rule* rule = nullptr;
  std::vector<Index> tasks;
};

std::vector<BoundRule> bind_rules(const Job& job);

// Why no placement exists, in the user's terms, and what more hosts would have to offer.
struct Clash {
  std::string fact;
  std::string remedy;
};

class Constraints {
 public:
  // Tasks that must share a host.
  struct Unit {
    std::vector<Index> tasks;
    Load need;
    HostSet hosts;
    std::vector<Index> groups;
  };
  // The hosts by their name or by a label's value.
  struct Partition {
    std::string by;
    std::vector<Index> part_of_host;  // -1 without the label.
    std::vector<std::vector<Index>> hosts_of_part;
    std::vector<std::string> names;
  };
  // Units that must all be in different parts, or all in the same.
  struct Group {
    bool apart = false;
    const Partition* partition = nullptr;
    std::vector<Index> units;
  };

  Constraints(const Puzzle& given, std::span<const BoundRule> rules);
  Constraints(const Constraints&) = delete;

  std::string names_of(std::span<const Index> some_units) const;

  const Puzzle& puzzle;
  std::vector<Unit> units;
  std::vector<Group> groups;
  std::map<std::string, Partition> partitions;
  std::optional<Clash> clash;  // One that shows without any search.

 private:
  void form_units(std::span<const BoundRule> rules);
  void restrict_hosts(const BoundRule& bound);
  void add_group(const BoundRule& bound);
  void check_room(Unit& unit);
  const Partition& partition_by(const std::string& by);
  std::string name_of(Index task) const { return puzzle.tasks[task].name(); }
  void note(Clash found) {
    if (!clash) clash = std::move(found);
  }

  std::vector<Index> unit_of_task_;
};

}  // namespace congru
