#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>

#include "job/layout.h"
#include "models/kind.h"
#include "scheduler/placement/memory.h"
#include "scheduler/placement/plan.h"

// The planner against a search that tries every host for every task, and reads each rule as the manual does.

namespace congru {
namespace {

class Draw {
 public:
  explicit Draw(unsigned seed) : engine_(seed) {}
  Index below(Index limit) { return static_cast<Index>(engine_() % limit); }
  bool one_in(Index cases) { return below(cases) == 0; }

 private:
  std::mt19937 engine_;
};

Host random_host(Draw& draw, Index typical_bytes) {
  Host host;
  if (draw.one_in(2)) host.memory_bytes = typical_bytes * (2 + draw.below(8)) / 3;
  const int architecture = draw.one_in(8) ? 75 : 90;
  for (int left = static_cast<int>(draw.below(5)), ordinal = 0; ordinal < left; ++ordinal) {
    host.gpus.push_back({.ordinal = ordinal, .architecture = architecture});
  }
  if (host.gpus.size() > 2 && !draw.one_in(3)) host.nvlink = {{0, 2}};
  if (host.gpus.size() > 3 && draw.one_in(2)) host.nvlink.push_back({1, 3});
  if (!draw.one_in(8)) host.labels["rack"] = std::to_string(draw.below(3));
  if (draw.one_in(2)) host.labels["disk"] = "ssd";
  return host;
}

Rule random_rule(Draw& draw, const Job& job) {
  Rule rule;
  const std::vector<TaskId> tasks = tasks_of(job.cluster);
  for (Index left = 1 + draw.below(3); left > 0; --left) {
    rule.tasks.push_back(draw.one_in(6) ? (draw.one_in(2) ? "worker/*" : "server/*")
                                        : tasks[draw.below(std::ssize(tasks))].name());
  }
  rule.place = static_cast<Togetherness>(draw.below(3));
  rule.by = draw.one_in(8) ? "device" : draw.one_in(3) ? "rack" : "host";
  for (const Host& host : job.hosts) {
    if (rule.place == Togetherness::kAny && !draw.one_in(3)) rule.hosts.push_back(host.name);
  }
  if (draw.one_in(8)) rule.labels["disk"] = "ssd";
  rule.prefer = draw.one_in(6);
  return rule;
}

Job random_job(Draw& draw) {
  Job job{.model = {.embedding = 64, .hidden = 700}};
  ClusterSpec& cluster = job.cluster;
  cluster = {.workers = 1 + draw.below(3),
             .servers = 1 + draw.below(3),
             .device = static_cast<DeviceChoice>(draw.below(3))};
  if (draw.one_in(2)) cluster.replicas = 1 + draw.below(2);
  cluster.nvlink = draw.one_in(3);
  if (cluster.device == DeviceChoice::kCuda && draw.one_in(4)) job.train.precision = Precision::kTf32;
  const Index typical = cluster.device == DeviceChoice::kCpu ? 200 << 20 : 1600 << 20;
  for (Index number = 0, count = 2 + draw.below(3); number < count; ++number) {
    job.hosts.push_back(random_host(draw, typical));
    // Hosts that are just alike put the planner's shortcuts to work.
    if (number > 0 && draw.one_in(3)) job.hosts[number] = job.hosts[0];
    job.hosts[number].name = std::to_string(number);
  }
  for (Index left = draw.below(7); left > 0; --left) job.rules.push_back(random_rule(draw, job));
  return job;
}

class Exhaustive {
 public:
  // NOLINTNEXTLINE(clang-analyzer-optin.cplusplus.UninitializedObject): it does not follow the members.
  explicit Exhaustive(const Job& job)
      : job_(job),
        model_info_(kind_of(job)->shapes(job, {3000})),
        layout_(model_info_, job.cluster.shards()),
        memory_(job, layout_) {}

  const ModelInfo& model_info() const { return model_info_; }

  // Whether these rules, numbered from 1, can hold on these devices.
  bool possible(const std::vector<Index>& rules, Backend backend, Index replicas) const {
    std::vector<Index> hosts(tasks_.size());
    for (std::size_t turned = 0; turned < hosts.size();) {
      if (fits(hosts, backend, replicas) && keeps_all(rules, hosts, backend)) return true;
      for (turned = 0; turned < hosts.size() && ++hosts[turned] == std::ssize(job_.hosts); ++turned)
        hosts[turned] = 0;
    }
    return false;
  }

  bool possible(const std::vector<Index>& rules) const {
    const ClusterSpec& cluster = job_.cluster;
    if (cluster.device != DeviceChoice::kCuda && possible(rules, Backend::kCpu, cluster.replicas.value_or(1)))
      return true;
    for (Index replicas = cluster.replicas.value_or(1);
         cluster.device != DeviceChoice::kCpu && replicas <= cluster.replicas.value_or(4); ++replicas) {
      if (possible(rules, Backend::kCuda, replicas)) return true;
    }
    return false;
  }

  bool fits(const std::vector<Index>& hosts, Backend backend, Index replicas) const {
    for (Index number = 0; number < std::ssize(job_.hosts); ++number) {
      Index bytes = 0;
      Index workers = 0;
      for (std::size_t task = 0; task < tasks_.size(); ++task) {
        if (hosts[task] != number) continue;
        const bool worker = tasks_[task].role == RoleKind::kWorker;
        bytes += worker ? memory_.worker(backend, replicas) : memory_.server(tasks_[task].rank);
        workers += worker ? 1 : 0;
      }
      const Host& host = job_.hosts[number];
      if (bytes > host.memory_bytes.value_or(bytes) ||
          (backend == Backend::kCuda && workers > seats(host, replicas)))
        return false;
    }
    return true;
  }

  bool keeps_all(const std::vector<Index>& rules, const std::vector<Index>& hosts, Backend backend) const {
    return std::ranges::all_of(rules,
                               [&](Index number) { return keeps(job_.rules[number - 1], hosts, backend); });
  }

 private:
  Index seats(const Host& host, Index replicas) const {
    if (!host.gpus.empty() && job_.train.precision != Precision::kFp32 && host.gpus[0].architecture < 80)
      return 0;
    if (!job_.cluster.nvlink || replicas == 1) return std::ssize(host.gpus) / replicas;
    return replicas == 2 ? std::ssize(host.nvlink) : 0;
  }

  bool keeps(const Rule& rule, const std::vector<Index>& hosts, Backend backend) const {
    std::multiset<std::string> places;
    for (std::size_t task = 0; task < tasks_.size(); ++task) {
      const std::string name = tasks_[task].name();
      if (std::ranges::count(rule.tasks, name) + std::ranges::count(rule.tasks, name.substr(0, 7) + "*") == 0)
        continue;
      const Host& host = job_.hosts[hosts[task]];
      if (!rule.hosts.empty() && std::ranges::count(rule.hosts, host.name) == 0) return false;
      if (!rule.labels.empty() && !host.labels.contains("disk")) return false;
      if (rule.place == Togetherness::kAny) continue;
      if (rule.by == "rack" && !host.labels.contains("rack")) return false;
      const bool own_gpus = rule.by == "device" && backend == Backend::kCuda && name.starts_with("worker");
      places.insert(rule.by == "rack" ? host.labels.at("rack") : own_gpus ? name : host.name);
    }
    const std::size_t different = std::set(places.begin(), places.end()).size();
    return rule.place == Togetherness::kApart ? different == places.size() : different <= 1;
  }

  const Job& job_;
  ModelInfo model_info_;
  Layout layout_;
  MemoryModel memory_;
  std::vector<TaskId> tasks_ = tasks_of(job_.cluster);
};

void check_plan(const Job& job, const Exhaustive& exhaustive, const Plan& plan, std::vector<Index> kept) {
  std::vector<Index> hosts;
  std::set<std::pair<Index, Index>> gpus;
  for (const PlacedTask& task : plan.tasks) {
    hosts.push_back(task.host);
    const bool on_gpus = plan.backend == Backend::kCuda && task.id.role == RoleKind::kWorker;
    ASSERT_EQ(std::ssize(task.gpus), on_gpus ? job.cluster.replicas.value_or(plan.replicas) : 0);
    for (const Index ordinal : task.gpus) {
      EXPECT_LT(ordinal, std::ssize(job.hosts[task.host].gpus));
      EXPECT_TRUE(gpus.emplace(task.host, ordinal).second);
    }
    EXPECT_TRUE(!job.cluster.nvlink || task.gpus.size() < 2 ||
                std::ranges::count(job.hosts[task.host].nvlink, task.gpus) == 1);
  }
  EXPECT_TRUE(exhaustive.fits(hosts, plan.backend, plan.replicas));
  // A preference is dropped only if it cannot hold with the rules and the earlier preferences that were kept.
  for (Index number = 1; number <= std::ssize(job.rules); ++number) {
    if (!job.rules[number - 1].prefer) continue;
    kept.push_back(number);
    if (std::ranges::count(plan.rules_not_kept, number) == 0) continue;
    EXPECT_FALSE(exhaustive.possible(kept, plan.backend, plan.replicas));
    kept.pop_back();
  }
  EXPECT_TRUE(exhaustive.keeps_all(kept, hosts, plan.backend));
}

void check_conflicts(const Exhaustive& exhaustive, const std::vector<Problem>& problems,
                     std::vector<Index> rest) {
  if (!exhaustive.possible({})) {
    EXPECT_TRUE(problems.at(0).rules.empty());
    return;
  }
  for (const Problem& problem : problems) {
    EXPECT_FALSE(exhaustive.possible(problem.rules));
    for (const Index spared : problem.rules) {
      std::vector<Index> fewer = problem.rules;
      std::erase(fewer, spared);
      EXPECT_TRUE(exhaustive.possible(fewer));
      EXPECT_EQ(std::erase(rest, spared), 1);
    }
  }
  EXPECT_TRUE(exhaustive.possible(rest));
}

TEST(Placement, AgreesWithExhaustiveSearchOnThousandsOfSmallClusters) {
  Index plans = 0;
  Index conflicts_of_several = 0;
  for (unsigned seed = 0; seed < 4000 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Draw draw(seed);
    const Job job = random_job(draw);
    const Exhaustive exhaustive(job);
    std::vector<Index> hard;
    for (Index number = 1; number <= std::ssize(job.rules); ++number) {
      if (!job.rules[number - 1].prefer) hard.push_back(number);
    }
    const Verdict verdict = place(job, exhaustive.model_info(), job.hosts);
    ASSERT_EQ(verdict.plan.has_value(), exhaustive.possible(hard)) << describe(verdict.problems);
    verdict.plan ? check_plan(job, exhaustive, *verdict.plan, hard)
                 : check_conflicts(exhaustive, verdict.problems, hard);
    plans += verdict.plan ? 1 : 0;
    conflicts_of_several += !verdict.plan && verdict.problems[0].rules.size() > 1 ? 1 : 0;
  }
  EXPECT_GT(plans, 1000);
  EXPECT_GT(conflicts_of_several, 200);
}

// Servers that are pairwise apart along the edges of a graph: colouring, which no count settles.
Job colouring(Index servers, Index hosts, const std::function<bool(Index, Index)>& joined) {
  Job job{.cluster = {.servers = servers, .device = DeviceChoice::kCpu}};
  for (Index host = 0; host < hosts; ++host) job.hosts.push_back({std::to_string(host)});
  for (Index pair = 0; pair < servers * servers; ++pair) {
    const Index a = pair / servers;
    const Index b = pair % servers;
    if (a < b && joined(a, b))
      job.rules.push_back({"", {server_id(a).name(), server_id(b).name()}, Togetherness::kApart});
  }
  return job;
}

TEST(Placement, BacktracksToAnyPlanThatExists) {
  for (unsigned seed = 0; seed < 100; ++seed) {
    Draw draw(seed);
    const Job job = colouring(40, 3, [&](Index a, Index b) { return a % 3 != b % 3 && draw.one_in(6); });
    const Plan plan = place(job, kind_of(job)->shapes(job, {100}), job.hosts).plan.value();
    for (const Rule& rule : job.rules) {
      const auto host_of = [&](const std::string& name) {
        return plan.tasks[1 + std::stoi(name.substr(name.find('/') + 1))].host;
      };
      EXPECT_NE(host_of(rule.tasks[0]), host_of(rule.tasks[1])) << seed;
    }
  }
}

TEST(Placement, AnOddRingConflictsAsAWholeAndALimitIsNotCalledImpossible) {
  const Job job = colouring(41, 2, [](Index a, Index b) { return b == a + 1 || b == a + 40; });
  const ModelInfo model_info = kind_of(job)->shapes(job, {100});
  EXPECT_EQ(place(job, model_info, job.hosts).problems.at(0).rules.size(), 41);
  const Problem limited = place(job, model_info, job.hosts, 1000).problems.at(0);
  EXPECT_NE(limited.message.find("reached its limit"), std::string::npos) << limited.message;
  EXPECT_TRUE(limited.rules.empty());
}

}  // namespace
}  // namespace congru
