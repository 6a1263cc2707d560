#include "scheduler/placement/plan.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/wording.h"
#include "scheduler/placement/conflicts.h"
#include "scheduler/placement/memory.h"
#include "scheduler/placement/obstacles.h"

namespace congru {
namespace {

// One choice of devices for the workers.
struct Mode {
  Backend backend = Backend::kCpu;
  Index replicas = 1;
  bool linked = false;
};

using Rules = std::vector<BoundRule>;

class Planner {
 public:
  Planner(const Job& job, const ModelInfo& model_info, std::vector<Host> hosts, Index search_limit)
      : job_(job),
        cluster_(job.cluster),
        model_info_(model_info),
        layout_(model_info, cluster_.shards()),
        plan_{.hosts = std::move(hosts)},
        memory_(job, layout_),
        kernels_(kernels_demand(job, model_info)),
        steps_left_(search_limit) {
    for (BoundRule& bound : bind_rules(job))
      (bound.rule->prefer ? wishes_ : rules_).push_back(std::move(bound));
  }

  Verdict decide() {
    if (cluster_.servers == 0 && cluster_.workers > 1) {
      problems_.push_back(
          {fmt::format("{} workers cannot share parameters without a server.", cluster_.workers),
           "set cluster.servers = 1 or more; or set cluster.workers = 1"});
    }
    if (cluster_.device != DeviceChoice::kCpu) report(missing_ordinal(job_, plan_.hosts));
    const std::vector<Mode> modes = modes_by_preference();
    for (std::size_t at = 0; problems_.empty() && at < modes.size(); ++at) {
      Solution solution = solve(puzzle_of(modes[at]), rules_, steps_left_);
      if (solution.kind == Solution::kFound) {
        const Mode mode = kindest(std::span(modes).subspan(at), solution);
        Plan plan = refined(mode, solution);
        if (const std::optional<Problem> problem = memory_.problem_with_tables(plan))
          return {std::nullopt, {*problem}};
        return {std::move(plan)};
      }
      gpu_clash_ = solution.clash.fact;
      if (solution.kind == Solution::kUndecided) return {std::nullopt, {gave_up()}};
    }
    explain(modes);
    return {std::nullopt, std::move(problems_)};
  }

 private:
  void report(std::optional<Problem> problem) {
    if (problem) problems_.push_back(std::move(*problem));
  }

  static Problem gave_up() {
    return {"The search for a placement reached its limit. One may exist, but none was found in time.",
            "name hosts for some tasks, which narrows the search; or leave more memory or GPUs to spare"};
  }

  Mode narrowest_gpu_mode() const { return {Backend::kCuda, cluster_.replicas.value_or(1), cluster_.nvlink}; }

  // GPUs before the CPU, and as many of them for each worker as can be had.
  std::vector<Mode> modes_by_preference() const {
    std::vector<Mode> modes;
    if (cluster_.device != DeviceChoice::kCpu) {
      Index most = 0;
      for (const Host& host : plan_.hosts) most = std::max(most, std::ssize(host.gpus));
      for (Index replicas = cluster_.replicas.value_or(most); replicas >= cluster_.replicas.value_or(1);
           --replicas) {
        const Mode mode{Backend::kCuda, replicas, cluster_.nvlink};
        if (count_gpu_sets(plan_.hosts, demand_of(mode)) >= cluster_.workers) modes.push_back(mode);
      }
    }
    // A program's ranks would share one GPU each, and not have the several that they ask for.
    const bool needs_gpus = !cluster_.rank_command.empty() && cluster_.replicas > 1 &&
                            cluster_.device == DeviceChoice::kAuto && count_gpu_sets(plan_.hosts, {}) > 0;
    if (cluster_.device != DeviceChoice::kCuda && !needs_gpus &&
        !missing_cpu_kernel(job_, model_info_, plan_.hosts)) {
      modes.push_back({Backend::kCpu, cluster_.replicas.value_or(1)});
    }
    return modes;
  }

  GpuDemand demand_of(const Mode& mode) const {
    return {cluster_.gpus,  kernels_.architecture,
            kernels_.cudnn, memory_.replica(mode.backend, mode.replicas),
            mode.replicas,  mode.linked};
  }

  Puzzle puzzle_of(const Mode& mode) const {
    const bool gpu = mode.backend == Backend::kCuda;
    const GpuDemand demand = demand_of(mode);
    Puzzle puzzle{.hosts = plan_.hosts, .tasks = tasks_of(cluster_)};
    // Only where no hosts are described is it known that the scheduler shares one with the tasks.
    const Index taken = job_.hosts.empty() && cluster_.servers > 0 ? memory_.scheduler() : 0;
    for (const Host& host : plan_.hosts) {
      puzzle.rooms.push_back(
          {std::min(host.memory_bytes.value_or(Load::kUnlimited), Load::kUnlimited) - taken,
           gpu ? std::ssize(gpu_sets(host, demand)) : 0});
    }
    puzzle.needs.assign(cluster_.workers, {memory_.worker(mode.backend, mode.replicas), gpu ? 1 : 0});
    for (Index shard = 0; shard < cluster_.servers; ++shard) puzzle.needs.push_back({memory_.server(shard)});
    return puzzle;
  }

  // Whether any of the puzzles has a solution. A clash is that of the last, which asks the least.
  Solution solve_any(const std::vector<Puzzle>& puzzles, std::span<const BoundRule> rules) {
    Solution verdict = solve(puzzles.back(), rules, steps_left_);
    for (std::size_t at = puzzles.size() - 1; at > 0 && verdict.kind != Solution::kFound; --at) {
      if (Solution other = solve(puzzles[at - 1], rules, steps_left_); other.kind != Solution::kImpossible) {
        verdict = std::move(other);
      }
    }
    return verdict;
  }

  void explain(std::vector<Mode> modes) {
    const bool devices_lacking = modes.empty();
    if (devices_lacking) {
      const bool no_gpus = count_gpu_sets(plan_.hosts, {}) == 0;
      const bool on_cpu =
          cluster_.device == DeviceChoice::kCpu || (cluster_.device == DeviceChoice::kAuto && no_gpus);
      modes = {on_cpu ? Mode{Backend::kCpu, cluster_.replicas.value_or(1)} : narrowest_gpu_mode()};
      report(on_cpu ? missing_cpu_kernel(job_, model_info_, plan_.hosts)
                    : too_few_gpus(job_, plan_.hosts, demand_of(modes[0])));
    }
    // Once a lack is reported it is set aside, so that other problems show too.
    std::vector<Puzzle> puzzles;
    for (const Mode& mode : modes) puzzles.push_back(puzzle_of(mode));
    const auto lift = [&](Index Load::*limit) {
      for (Puzzle& puzzle : puzzles) {
        for (Load& room : puzzle.rooms) room.*limit = Load::kUnlimited;
      }
    };
    if (devices_lacking) lift(&Load::gpu_workers);
    if (const Solution bare = solve_any(puzzles, {}); bare.kind == Solution::kImpossible) {
      problems_.push_back(
          {bare.clash.fact.empty() ? "The tasks do not fit into the hosts' memory in any arrangement."
                                   : bare.clash.fact,
           "add memory or hosts; or lower model.embedding, model.hidden or data.max_vocabulary; or, for a "
           "server, raise cluster.servers, or set cluster.table_memory and cluster.spill_folder; or, for a "
           "worker with a large batch, raise train.slices"});
      lift(&Load::bytes);
    }
    for (Problem& conflict : find_conflicts(rules_, [&](auto rules) { return solve_any(puzzles, rules); })) {
      problems_.push_back(std::move(conflict));
    }
    if (problems_.empty()) problems_.push_back(gave_up());
  }

  // Fewer GPUs for each worker, if that keeps every preference. `best` begins as the first mode's solution.
  Mode kindest(std::span<const Mode> modes, Solution& best) {
    Rules all = rules_;
    all.insert(all.end(), wishes_.begin(), wishes_.end());
    for (const Mode& mode : modes) {
      if (wishes_.empty() || mode.backend != modes.front().backend) break;
      if (Solution solution = solve(puzzle_of(mode), all, steps_left_); solution.kind == Solution::kFound) {
        best = std::move(solution);
        return mode;
      }
    }
    return modes.front();
  }

  // Adds as many of `wishes` to the rules as can hold, earlier ones first, trying many at once.
  void grant(std::span<const BoundRule> wishes, const Puzzle& puzzle, Solution& best) {
    if (wishes.empty()) return;
    Rules more = rules_;
    more.insert(more.end(), wishes.begin(), wishes.end());
    Solution solution = solve(puzzle, more, steps_left_);
    if (solution.kind == Solution::kFound) {
      best = std::move(solution);
      rules_ = std::move(more);
    } else if (wishes.size() > 1) {
      grant(wishes.first(wishes.size() / 2), puzzle, best);
      grant(wishes.subspan(wishes.size() / 2), puzzle, best);
    } else {
      plan_.rules_not_kept.push_back(wishes[0].number);
      const std::string reason =
          solution.kind == Solution::kUndecided ? "The search reached its limit." : solution.clash.fact;
      plan_.notes.push_back(fmt::format("Rule {} is only preferred, and was not kept: {}. {}",
                                        wishes[0].number, describe(wishes[0]),
                                        reason.empty() ? "It conflicts with the other rules." : reason));
    }
  }

  Plan refined(const Mode& mode, Solution solution) {
    if (cluster_.device == DeviceChoice::kAuto) plan_.notes.push_back(why_chosen(mode));
    const Puzzle puzzle = puzzle_of(mode);
    grant(wishes_, puzzle, solution);
    if (mode.backend == Backend::kCuda && mode.replicas > 1 && !mode.linked) {
      Solution linked = solve(puzzle_of({mode.backend, mode.replicas, true}), rules_, steps_left_);
      if (linked.kind == Solution::kFound) solution = std::move(linked);
    }
    plan_.backend = mode.backend;
    plan_.replicas = mode.replicas;
    plan_.scheduler_bytes = cluster_.servers == 0 ? puzzle.needs[0].bytes : memory_.scheduler();
    for (std::size_t task = 0; task < puzzle.tasks.size(); ++task) {
      plan_.tasks.push_back(
          {puzzle.tasks[task], solution.host_of_task[task], {}, 1, puzzle.needs[task].bytes});
    }
    share_hosts(mode);
    add_memory_for_saves(memory_, cluster_, plan_);
    return plan_;
  }

  std::string why_chosen(const Mode& mode) const {
    if (mode.backend == Backend::kCuda)
      return "cluster.device is \"auto\", and every worker can have GPUs of its own.";
    std::string reason =
        "no placement on GPUs keeps the rules and fits in memory; --device cuda says more. " + gpu_clash_;
    if (count_gpu_sets(plan_.hosts, {}) == 0) {
      reason = (plan_.hosts[0].why_no_gpu.empty() ? "no host has a GPU" : plan_.hosts[0].why_no_gpu) + ".";
    } else if (const auto lack = too_few_gpus(job_, plan_.hosts, demand_of(narrowest_gpu_mode()))) {
      reason = "the GPUs do not suffice. " + lack->message;
    }
    return "The workers use the CPU, because " + reason;
  }

  // A server works while the workers wait for it, so it borrows their cores. Memory limits it beyond a few.
  void give_servers_threads() {
    constexpr Index kMostThreads = 8;
    std::vector<Index> of_workers(plan_.hosts.size());
    std::vector<Index> servers(plan_.hosts.size());
    for (const PlacedTask& task : plan_.tasks)
      task.id.role == RoleKind::kWorker ? of_workers[task.host] += task.threads.value_or(0)
                                        : ++servers[task.host];
    for (PlacedTask& task : std::span(plan_.tasks).subspan(cluster_.workers)) {
      const std::optional<Index> cores = plan_.hosts[task.host].cores;
      if (!cores) continue;
      const Index usable = of_workers[task.host] > 0 ? std::min(*cores, of_workers[task.host]) : *cores;
      task.threads = std::clamp<Index>(usable / servers[task.host], 1, kMostThreads);
    }
  }

  // Deals each host's cores and GPUs to its workers.
  void share_hosts(const Mode& mode) {
    const GpuDemand demand = demand_of(mode);
    std::vector<std::vector<PlacedTask*>> workers(plan_.hosts.size());
    for (PlacedTask& task : std::span(plan_.tasks).first(cluster_.workers))
      workers[task.host].push_back(&task);
    std::vector<std::string> idle;
    std::vector<TaskId> unlinked;
    for (std::size_t index = 0; index < plan_.hosts.size(); ++index) {
      const Host& host = plan_.hosts[index];
      const auto sets = gpu_sets(host, demand);
      std::vector<bool> used(host.gpus.size(), mode.backend == Backend::kCpu);
      for (std::size_t at = 0; at < workers[index].size(); ++at) {
        PlacedTask& task = *workers[index][at];
        task.threads = cluster_.threads;
        if (!task.threads && host.cores)
          task.threads = std::max<Index>(1, *host.cores / std::ssize(workers[index]));
        if (mode.backend == Backend::kCpu) continue;
        task.gpus = sets.at(at);
        task.gpu_bytes = demand.bytes;
        for (const Index ordinal : task.gpus) used[ordinal] = true;
        if (!all_linked(host, task.gpus)) unlinked.push_back(task.id);
      }
      for (std::size_t ordinal = 0; ordinal < used.size(); ++ordinal) {
        if (!used[ordinal]) idle.push_back(fmt::format("cuda:{} on {}", ordinal, host.name));
      }
    }
    give_servers_threads();
    if (!idle.empty()) plan_.notes.push_back(fmt::format("Idle GPUs: {}.", listed(idle)));
    std::ranges::sort(unlinked);
    std::vector<std::string> names;
    std::ranges::transform(unlinked, std::back_inserter(names), &TaskId::name);
    if (!names.empty())
      plan_.notes.push_back(fmt::format("NVLink does not join all of a worker's GPUs in {}.", listed(names)));
  }

  const Job& job_;
  const ClusterSpec& cluster_;
  const ModelInfo& model_info_;
  Layout layout_;
  Plan plan_;
  MemoryModel memory_;
  GpuDemand kernels_;
  Rules rules_;
  Rules wishes_;
  Index steps_left_;
  std::string gpu_clash_;
  std::vector<Problem> problems_;
};

}  // namespace

Verdict place(const Job& job, const ModelInfo& model_info, std::vector<Host> hosts, Index search_limit) {
  // Merely listing the pieces of more would take long.
  constexpr Index kMostDenseBytes = Index{256} << 30;
  Index bytes = 0;
  for (const ParameterSpec& spec : model_info.parameters)
    bytes += spec.by_rows() ? 0 : spec.size() * kFloatBytes;
  if (bytes > kMostDenseBytes) {
    return {std::nullopt,
            {{fmt::format("The dense weights, which every worker holds, take {}; the limit is {}.",
                          in_units(bytes), in_units(kMostDenseBytes)),
              "lower model.hidden or model.layers; or set model.samples, so that workers fetch only the rows "
              "of the output table that they need"}}};
  }
  return Planner(job, model_info, std::move(hosts), search_limit).decide();
}

std::string describe(const std::vector<Problem>& problems) {
  std::string text = problems.size() == 1
                         ? "the job cannot be placed."
                         : fmt::format("the job cannot be placed, for {} separate reasons.", problems.size());
  for (const Problem& problem : problems)
    text += fmt::format("\n\n{}\nTo fix it: {}.", problem.message, problem.fix);
  return text;
}

}  // namespace congru
