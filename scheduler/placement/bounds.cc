#include "scheduler/placement/bounds.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "base/wording.h"

namespace congru {
namespace {

// Gives units different parts, by augmenting paths.
class Matching {
 public:
  Matching(const Constraints::Partition& partition, const Partial& partial, Index& steps)
      : partition_(partition), partial_(partial), steps_(steps), owners_(partition.names.size(), -1) {}

  // If it fails, the parts that it visited are all that the unit and their owners could use.
  bool add(Index unit) {
    visited_.assign(owners_.size(), false);
    return augment(unit);
  }

  Shortage shortage(const Constraints& constraints, Index unit) const {
    Shortage found{{unit}};
    std::vector<std::string> parts;
    for (std::size_t part = 0; part < owners_.size(); ++part) {
      if (!visited_[part]) continue;
      found.units.push_back(owners_[part]);
      parts.push_back(partition_.names[part]);
    }
    const std::string kinds = partition_.by == "host" ? "hosts" : "values of the label " + partition_.by;
    found.clash = {fmt::format("Keeping {} apart takes {} different {}, but only {} {} allowed for them: {}.",
                               constraints.names_of(found.units), found.units.size(), kinds, parts.size(),
                               parts.size() == 1 ? "is" : "are", listed(parts)),
                   (partition_.by == "host" ? "add a host" : "add a host with another " + partition_.by) +
                       ", or run fewer tasks"};
    return found;
  }

 private:
  bool augment(Index unit) {
    const HostSet& choices = partial_.choices[unit];
    steps_ += 2 * std::ssize(partition_.part_of_host);
    // A free part first, which keeps paths short.
    for (const bool displace : {false, true}) {
      for (std::size_t host = 0; host < partition_.part_of_host.size(); ++host) {
        const Index part = partition_.part_of_host[host];
        if (!choices[host] || visited_[part] || (owners_[part] >= 0 && !displace)) continue;
        visited_[part] = true;
        if (owners_[part] < 0 || augment(owners_[part])) {
          owners_[part] = unit;
          return true;
        }
      }
    }
    return false;
  }

  const Constraints::Partition& partition_;
  const Partial& partial_;
  Index& steps_;
  std::vector<Index> owners_;
  std::vector<bool> visited_;
};

std::optional<Shortage> shortage_of_parts(const Constraints& constraints, const Partial& partial,
                                          Index& steps) {
  for (const Constraints::Group& group : constraints.groups) {
    if (!group.apart) continue;
    Matching matching(*group.partition, partial, steps);
    for (const Index unit : group.units) {
      if (partial.host_of_unit[unit] < 0 && !matching.add(unit)) return matching.shortage(constraints, unit);
    }
  }
  return std::nullopt;
}

// `units` can use no host outside `hosts`.
std::optional<Shortage> shortage_of_room(const Constraints& constraints, const Partial& partial,
                                         const std::vector<Index>& units, const HostSet& hosts) {
  const auto bytes_of = [&](Index unit) { return constraints.units[unit].need.bytes; };
  Load need;
  for (const Index unit : units) need.add(constraints.units[unit].need);
  const auto total = [&](const auto& amount) {
    Index sum = 0;
    for (std::size_t host = 0; host < partial.rooms.size(); ++host)
      sum += hosts[host] ? amount(partial.rooms[host]) : 0;
    return sum;
  };
  const auto short_of = [&](const std::vector<Index>& some, const std::string& needed,
                            const std::string& there) {
    std::vector<std::string> names;
    for (std::size_t host = 0; host < partial.rooms.size(); ++host) {
      if (hosts[host]) names.push_back(constraints.puzzle.hosts[host].name);
    }
    return Shortage{some,
                    {fmt::format("{} need {}, but the hosts that could take any of them ({}) have {}.",
                                 constraints.names_of(some), needed, listed(names), there),
                     "add or allow another host"}};
  };
  const Index gpu_workers = total([](const Load& room) { return room.gpu_workers; });
  if (need.gpu_workers > gpu_workers) {
    return short_of(units, "GPUs for " + counted(need.gpu_workers, "worker"),
                    fmt::format("them for {}", gpu_workers));
  }
  const Index bytes = total([](const Load& room) { return room.bytes; });
  if (need.bytes > bytes)
    return short_of(units, in_units(need.bytes) + " of memory", in_units(bytes) + " free");

  // Memory comes in hosts, so the remainders are lost.
  const auto [smallest, largest] = std::ranges::minmax(units, {}, bytes_of);
  for (const Index size : {bytes_of(largest), bytes_of(smallest)}) {
    std::vector<Index> large;
    std::ranges::copy_if(units, std::back_inserter(large),
                         [&](Index unit) { return bytes_of(unit) >= size; });
    const Index places = total([&](const Load& room) { return room.bytes / std::max<Index>(1, size); });
    if (std::ssize(large) > places) {
      return short_of(large, fmt::format("{} times {} of memory", large.size(), in_units(size)),
                      fmt::format("room for {}", places));
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<Shortage> find_shortage(const Constraints& constraints, const Partial& partial, Index& steps) {
  if (auto found = shortage_of_parts(constraints, partial, steps)) return found;

  // The open units by their choices, and last all choices together.
  std::vector<std::pair<HostSet, std::vector<Index>>> kinds;
  std::unordered_map<HostSet, std::size_t> kind_of;
  HostSet any;
  for (Index unit = 0; unit < std::ssize(partial.choices); ++unit) {
    if (partial.host_of_unit[unit] >= 0) continue;
    const auto [kind, fresh] = kind_of.try_emplace(partial.choices[unit], kinds.size());
    if (fresh) kinds.push_back({kind->first, {}});
    kinds[kind->second].second.push_back(unit);
    any |= kind->first;
  }
  if (kinds.size() > 1) kinds.push_back({any, {}});
  for (const auto& outer : kinds) {
    const HostSet outside = ~outer.first;
    std::vector<Index> confined;
    for (const auto& [choices, units] : kinds) {
      if ((choices & outside).none()) confined.insert(confined.end(), units.begin(), units.end());
    }
    steps += 8 * (std::ssize(kinds) + std::ssize(confined) + std::ssize(partial.rooms));
    if (auto found = shortage_of_room(constraints, partial, confined, outer.first)) return found;
  }
  return std::nullopt;
}

}  // namespace congru
