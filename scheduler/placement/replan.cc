#include "scheduler/placement/replan.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/wording.h"
#include "scheduler/placement/memory.h"

namespace congru {
namespace {

// Training waits meanwhile, and several sizes are tried.
constexpr Index kShortSearch = kSearchLimit / 20;

Job resized(Job job, const Plan& plan, Index workers, Index servers) {
  job.cluster.device = plan.device();
  job.cluster.replicas = plan.replicas;
  job.cluster.workers = workers;
  job.cluster.servers = servers;
  return job;
}

// Rules that keep the plan's tasks where they are, on those of its hosts that are among `hosts`.
std::vector<Rule> pins_of(const Plan& plan, const std::vector<Host>& hosts) {
  std::vector<Rule> pins;
  for (const Host& host : plan.hosts) pins.push_back({.origin = "the running job", .hosts = {host.name}});
  for (const PlacedTask& task : plan.tasks) pins[task.host].tasks.push_back(task.id.name());
  std::erase_if(pins,
                [&](const Rule& pin) { return std::ranges::count(hosts, pin.hosts[0], &Host::name) == 0; });
  return pins;
}

}  // namespace

Index most_useful_workers(const Job& job) {
  return job.cluster.servers == 0 ? 1 : std::min(kMostTasks, std::max(job.cluster.workers, job.train.slices));
}

Index count_tasks(const Plan& plan, RoleKind role) {
  return std::ranges::count(plan.tasks, role, [](const PlacedTask& task) { return task.id.role; });
}

Verdict replan(const Job& job, const ModelInfo& model_info, const Plan& first,
               const std::vector<Host>& hosts) {
  if (hosts.empty()) return {std::nullopt, {{"No host is left.", "bring one back"}}};
  const auto scaled = [&](Index count) {
    return divide_up(count * std::ssize(hosts), std::ssize(first.hosts));
  };
  const Index all_servers = job.cluster.servers;
  const Index servers_scaled = std::min(all_servers, scaled(all_servers));
  // Smaller shards may fit where larger ones do not, and fewer servers may keep a rule that more cannot.
  std::vector<Index> server_counts{servers_scaled, all_servers};
  for (Index servers = servers_scaled - 1; servers > 0; servers /= 2) server_counts.push_back(servers);

  Verdict verdict;
  for (Index workers = std::min(most_useful_workers(job), scaled(job.cluster.workers)); workers > 0;
       workers -= divide_up(workers, 4)) {
    for (const Index servers : server_counts) {
      verdict = place(resized(job, first, workers, servers), model_info, hosts, kShortSearch);
      if (verdict.plan) return verdict;
    }
  }
  return verdict;
}

Verdict add_worker(const Job& job, const ModelInfo& model_info, const Plan& plan,
                   const std::vector<Host>& hosts) {
  const Index workers = count_tasks(plan, RoleKind::kWorker);
  std::vector<Host> all = plan.hosts;
  std::vector<Rule> pins = pins_of(plan, all);
  Rule& added =
      pins.emplace_back(Rule{.origin = "the hosts that are there", .tasks = {worker_id(workers).name()}});
  for (const Host& host : hosts) {
    added.hosts.push_back(host.name);
    if (std::ranges::find(all, host.name, &Host::name) == all.end()) all.push_back(host);
  }
  if (hosts.empty() || workers == kMostTasks || std::ssize(all) > kMostHosts)
    return {std::nullopt,
            {{"There is no room for another worker.", "run the same command again, which resumes"}}};
  Job larger = resized(job, plan, workers + 1, count_tasks(plan, RoleKind::kServer));
  larger.rules.insert(larger.rules.end(), pins.begin(), pins.end());
  return place(larger, model_info, std::move(all), kShortSearch);
}

Verdict relocate(const Job& job, const ModelInfo& model_info, const Plan& plan,
                 const std::vector<Host>& hosts) {
  if (hosts.empty()) return {};
  Job same = resized(job, plan, count_tasks(plan, RoleKind::kWorker), count_tasks(plan, RoleKind::kServer));
  std::ranges::move(pins_of(plan, hosts), std::back_inserter(same.rules));
  return place(same, model_info, hosts, kShortSearch);
}

Verdict with_parameters(Job job, const ModelInfo& model_info, Plan plan) {
  job.cluster.workers = count_tasks(plan, RoleKind::kWorker);
  job.cluster.servers = count_tasks(plan, RoleKind::kServer);
  job.train.batch = job.train.slices = job.cluster.workers;
  const Layout layout(model_info, job.cluster.servers);
  const MemoryModel memory(job, layout);
  std::vector<Index> bytes(plan.hosts.size());
  for (PlacedTask& server : std::span(plan.tasks).subspan(job.cluster.workers))
    bytes[server.host] += server.bytes = memory.server(server.id.rank);
  std::vector<Index> of_ranks(plan.hosts.size());
  for (PlacedTask& rank : std::span(plan.tasks).first(job.cluster.workers))
    of_ranks[rank.host] += rank.bytes = memory.rank();
  for (std::size_t host = 0; host < bytes.size(); ++host) {
    const std::optional<Index> has = plan.hosts[host].memory_bytes;
    if (!has || bytes[host] + of_ranks[host] <= *has) continue;
    return {std::nullopt,
            {{fmt::format(
                  "the parameters need {} on host {}, which has {}: {} for its servers, and {} for its ranks",
                  in_units(bytes[host] + of_ranks[host]), plan.hosts[host].name, in_units(*has),
                  in_units(bytes[host]), in_units(of_ranks[host])),
              "add servers on other hosts, put fewer ranks on this one, declare fewer or smaller "
              "parameters, or keep tables on disk with cluster.table_memory and cluster.spill_folder"}}};
  }
  if (std::optional<Problem> problem = memory.problem_with_tables(plan)) {
    problem->message.pop_back();  // The sentence goes on with the fix.
    return {std::nullopt, {std::move(*problem)}};
  }
  add_memory_for_saves(memory, job.cluster, plan);
  return {std::move(plan)};
}

}  // namespace congru
