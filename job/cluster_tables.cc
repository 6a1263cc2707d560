#include "job/cluster_tables.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <set>

#include "base/error.h"
#include "base/wording.h"
#include "job/keys.h"
#include "job/task_id.h"
#include "job/this_host.h"

namespace congru {
namespace {

constexpr Index kMostRules = 1024;
constexpr Index kMostGpus = 64;

using Readers = std::map<std::string, std::function<void(const Setting&)>>;

// Hands each key of a table to its reader.
void read_table(const Setting& table, const Readers& readers) {
  for (const Setting& field : fields_of(table)) {
    std::vector<std::string> names;
    for (const auto& reader : readers) names.push_back(table.key + "." + reader.first);
    const auto found = readers.find(field.key.substr(table.key.size() + 1));
    if (found == readers.end()) refuse_unknown(field, names);
    found->second(field);
  }
}

std::vector<Setting> tables_in(const Setting& setting, Index most) {
  if (!std::holds_alternative<std::vector<Value>>(setting.value.content)) {
    refuse(setting,
           fmt::format("a list of tables, each under its own [[{}]] with double brackets", setting.key));
  }
  std::vector<Setting> tables = items_of(setting);
  if (std::ssize(tables) > most) {
    throw UsageError("{}: there are {} {}, and a job may have {}", setting.origin, tables.size(), setting.key,
                     most);
  }
  return tables;
}

// A label's value may be a number, as a rack's often is.
std::string read_word(const Setting& setting) {
  const auto& content = setting.value.content;
  const bool bare = std::holds_alternative<Index>(content) || std::holds_alternative<bool>(content);
  return bare ? setting.value.spelling : read_text(setting);
}

Labels read_labels(const Setting& setting) {
  Labels labels;
  for (const Setting& field : fields_of(setting))
    labels[field.key.substr(setting.key.size() + 1)] = read_word(field);
  return labels;
}

// 90, or 9.0 as NVIDIA writes it.
int read_architecture(const Setting& setting) {
  if (std::holds_alternative<std::string>(setting.value.content))
    refuse(setting, "a compute capability, such as 90");
  const double given = read_number(setting, {1, 999});
  return static_cast<int>(std::lround(given < 20 ? 10 * given : given));
}

NvlinkGroups read_nvlink(const Setting& setting, const Host& host) {
  NvlinkGroups groups;
  std::set<Index> seen;
  for (const Setting& item : items_of(setting)) {
    const bool list = std::holds_alternative<std::vector<Value>>(item.value.content);
    if (!list) refuse(setting, "a list of groups of GPU numbers, such as [[0, 1], [2, 3]]");
    for (const Index ordinal : groups.emplace_back(read_ordinals(item))) {
      if (ordinal < std::ssize(host.gpus) && seen.insert(ordinal).second) continue;
      refuse(
          setting,
          fmt::format("groups that share no GPU, with numbers below {}, which is the host's number of `gpus`",
                      host.gpus.size()));
    }
  }
  return groups;
}

Host read_host(const Setting& table) {
  Host host;
  Gpu each;
  Index gpus = 0;
  std::optional<Setting> nvlink;
  read_table(
      table,
      {{"name", [&](const Setting& field) { host.name = read_word(field); }},
       {"address", [&](const Setting& field) { host.address = read_text(field); }},
       {"cores", [&](const Setting& field) { host.cores = read_integer(field, 1, 1 << 16); }},
       {"cpu_bf16",
        [&](const Setting& field) { host.cpu_bfloat16 = read_flag(field) ? "bf16 instructions" : ""; }},
       {"memory", [&](const Setting& field) { host.memory_bytes = read_bytes(field); }},
       {"gpus", [&](const Setting& field) { gpus = read_integer(field, 0, kMostGpus); }},
       {"gpu_memory", [&](const Setting& field) { each.memory_bytes = read_bytes(field); }},
       {"gpu_arch", [&](const Setting& field) { each.architecture = read_architecture(field); }},
       {"nvlink", [&](const Setting& field) { nvlink = field; }},
       {"labels", [&](const Setting& field) { host.labels = read_labels(field); }}});
  if (host.name.empty())
    throw UsageError("{}: this host has no name; add one, as in name = \"a\"", table.origin);
  for (; each.ordinal < gpus; ++each.ordinal) host.gpus.push_back(each);
  if (nvlink) host.nvlink = read_nvlink(*nvlink, host);
  return host;
}

std::vector<std::string> read_task_patterns(const Setting& setting, const ClusterSpec& cluster) {
  std::vector<std::string> patterns;
  const std::vector<TaskId> tasks = tasks_of(cluster);
  for (const Setting& item : items_of(setting)) {
    const std::string pattern = ascii_lowercase(read_text(item));
    const auto named = [&](TaskId task) { return matches_task(pattern, task.name()); };
    // A cluster's file may serve jobs with and without servers.
    if (pattern != "server/*" && std::ranges::none_of(tasks, named)) {
      throw UsageError(
          "{}: there is no task {} to place: the job has {} and {}, numbered from 0, and rules do not move "
          "the scheduler; write names such as \"worker/0\" or \"server/*\"",
          item.origin, pattern, counted(cluster.workers, "worker"), counted(cluster.servers, "server"));
    }
    patterns.push_back(pattern);
  }
  return patterns;
}

std::vector<std::string> read_host_names(const Setting& setting, const Job& job) {
  std::vector<std::string> known;
  for (const Host& host : job.hosts) known.push_back(host.name);
  if (known.empty()) known.push_back(host_name());
  std::vector<std::string> names;
  for (const Setting& item : items_of(setting)) {
    names.push_back(job.hosts.empty() && read_word(item) == "localhost" ? known.front() : read_word(item));
    if (std::ranges::find(known, names.back()) == known.end()) {
      throw UsageError("{}: there is no host {}; choose among {}, or describe it under [[hosts]]",
                       item.origin, names.back(), listed(known));
    }
  }
  if (names.empty()) refuse(setting, "a list of at least one host");
  return names;
}

Rule read_rule(const Setting& table, const Job& job) {
  constexpr std::array<std::string_view, 2> kPlaces{"together", "apart"};
  Rule rule{.origin = table.origin};
  bool has_by = false;
  read_table(table,
             {{"tasks", [&](const Setting& field) { rule.tasks = read_task_patterns(field, job.cluster); }},
              {"place",
               [&](const Setting& field) {
                 rule.place = static_cast<Togetherness>(1 + read_choice(field, kPlaces));
               }},
              {"by",
               [&](const Setting& field) {
                 rule.by = read_text(field);
                 has_by = true;
               }},
              {"hosts", [&](const Setting& field) { rule.hosts = read_host_names(field, job); }},
              {"labels", [&](const Setting& field) { rule.labels = read_labels(field); }},
              {"prefer", [&](const Setting& field) { rule.prefer = read_flag(field); }}});
  if (const std::string by = ascii_lowercase(rule.by); by == "host" || by == "device") rule.by = by;
  if (rule.tasks.empty()) {
    throw UsageError("{}: this rule names no tasks; add them, as in tasks = [\"server/*\"]", table.origin);
  }
  if (has_by && rule.place == Togetherness::kAny) {
    throw UsageError(R"({}: this rule has `by` but no `place`; add place = "apart" or "together")",
                     table.origin);
  }
  return rule;
}

std::string list_text(const std::vector<std::string>& words) {
  std::vector<std::string> spelt;
  std::ranges::transform(words, std::back_inserter(spelt), toml_string);
  return fmt::format("[{}]", fmt::join(spelt, ", "));
}

std::string labels_line(const Labels& labels) {
  std::vector<std::string> pairs;
  for (const auto& [label, value] : labels) pairs.push_back(toml_string(label) + " = " + toml_string(value));
  return pairs.empty() ? "" : fmt::format("labels = {{ {} }}\n", fmt::join(pairs, ", "));
}

std::string host_text(const Host& host) {
  std::string text = "\n[[hosts]]\nname = " + toml_string(host.name) + "\n";
  if (!host.address.empty()) text += "address = " + toml_string(host.address) + "\n";
  if (host.cores) text += fmt::format("cores = {}\n", *host.cores);
  if (host.memory_bytes) text += fmt::format("memory = \"{} B\"\n", *host.memory_bytes);
  text += fmt::format("gpus = {}\n", host.gpus.size());
  const Gpu each = host.gpus.empty() ? Gpu{} : host.gpus.front();
  if (each.memory_bytes > 0) text += fmt::format("gpu_memory = \"{} B\"\n", each.memory_bytes);
  if (each.architecture > 0) text += fmt::format("gpu_arch = {}\n", each.architecture);
  std::vector<std::string> groups;
  for (const auto& group : host.nvlink) groups.push_back(fmt::format("[{}]", fmt::join(group, ", ")));
  if (!groups.empty()) text += fmt::format("nvlink = [{}]\n", fmt::join(groups, ", "));
  return text + labels_line(host.labels);
}

std::string rule_text(const Rule& rule) {
  std::string text = "\n[[rules]]\ntasks = " + list_text(rule.tasks) + "\n";
  if (rule.place != Togetherness::kAny) {
    text += fmt::format("place = \"{}\"\nby = {}\n",
                        rule.place == Togetherness::kApart ? "apart" : "together", toml_string(rule.by));
  }
  if (!rule.hosts.empty()) text += "hosts = " + list_text(rule.hosts) + "\n";
  return text + labels_line(rule.labels) + fmt::format("prefer = {}\n", rule.prefer);
}

}  // namespace

std::vector<Host> read_hosts(const Setting& setting) {
  std::vector<Host> hosts;
  std::set<std::string> names;
  for (const Setting& table : tables_in(setting, kMostHosts)) {
    if (!names.insert(hosts.emplace_back(read_host(table)).name).second) {
      throw UsageError("{}: there is already a host {}; give each a name of its own", table.origin,
                       hosts.back().name);
    }
  }
  return hosts;
}

std::vector<Rule> read_rules(const Setting& setting, const Job& job) {
  std::vector<Rule> rules;
  for (const Setting& table : tables_in(setting, kMostRules)) rules.push_back(read_rule(table, job));
  return rules;
}

std::string cluster_tables_text(const Job& job) {
  std::string text;
  for (const Host& host : job.hosts) text += host_text(host);
  for (const Rule& rule : job.rules) text += rule_text(rule);
  return text;
}

}  // namespace congru
