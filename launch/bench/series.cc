#include "launch/bench/series.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/peak_memory.h"
#include "launch/cluster/job_runner.h"
#include "worker/traffic.h"

namespace congru {
namespace {

constexpr Index kWarmUpSteps = 5;

double median(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

class Timekeeper final : public Observer {
 public:
  Timekeeper(std::string title, Console& console) : title_(std::move(title)), console_(console) {
    console_.width() ? console_.show_status(title_) : console_.say(title_);
  }

  void stepped(const StepReport& report) override {
    if (report.step > kWarmUpSteps) steps_[report.step] = report;
    if (since_shown_.seconds() < 0.2) return;
    since_shown_ = {};
    console_.show_status(fmt::format("{}: step {}", title_, report.step));
  }
  void reported(TaskId task, const Timeline& timeline) override {
    Index& peak = task.role == RoleKind::kServer ? server_peak_ : worker_peak_;
    peak = std::max(peak, timeline.peak_bytes);
  }
  void noted(const std::string& line) override { console_.say(line); }

  // Speeds are medians, which one hiccup of the machine does not move. The rest are means.
  Measurement measurement(const Trial& trial, const RunSpec& run) const {
    std::vector<double> seconds;
    std::vector<double> rates;
    StepParts parts;
    double total = 0;
    Index bytes = 0;
    for (const auto& [step, report] : steps_) {
      seconds.push_back(report.seconds);
      Index units = run.traffic_only ? trial.bytes_each_slice * run.job.train.slices : report.score.tokens;
      // A lossy wire moves fewer.
      if (run.traffic_only && report.bytes > 0) units = std::min(units, report.bytes);
      rates.push_back(static_cast<double>(units) / report.seconds);
      parts += report.parts;
      total += report.seconds;
      bytes += report.bytes;
    }
    total = std::max(total, parts.total());
    ClusterSpec cluster = run.job.cluster;
    cluster.threads = run.plan.tasks.front().threads.value_or(1);
    return {trial.measure,
            cluster,
            run.plan.backend == Backend::kCuda,
            median(rates),
            median(seconds),
            {parts.compute_seconds / total, parts.update_seconds / total, parts.wire_seconds / total},
            bytes / std::ssize(steps_),
            worker_peak_,
            server_peak_,
            run.plan,
            run.measures_links ? link_speeds(run) : std::vector<LinkSpeed>{}};
  }

 private:
  std::vector<LinkSpeed> link_speeds(const RunSpec& run) const {
    const ClusterSpec& cluster = run.job.cluster;
    const Layout layout(run.model_info, cluster.servers);
    std::vector<double> bytes(cluster.servers);
    for (const PieceId id : layout.every_piece())
      bytes[layout.piece(id).shard] += static_cast<double>(layout.piece(id).size() * kFloatBytes);
    std::vector<LinkSpeed> links;
    for (const auto& [step, report] : steps_) {
      for (Index worker = 0; worker < std::ssize(report.pull_seconds); ++worker) {
        const Index server = server_measured(step, worker, cluster.servers);
        if (report.pull_seconds[worker] > 0)
          links.push_back({run.plan.tasks[cluster.workers + server].host, run.plan.tasks[worker].host,
                           bytes[server] / report.pull_seconds[worker]});
      }
    }
    return links;
  }

  std::string title_;
  Console& console_;
  Stopwatch since_shown_;
  std::map<Index, StepReport> steps_;
  Index worker_peak_ = 0;
  Index server_peak_ = 0;
};

std::vector<Settings> varied(const std::vector<Settings>& all, std::string_view name,
                             const std::vector<Index>& counts) {
  if (counts.empty()) return all;
  std::vector<Settings> more;
  for (const Settings& settings : all) {
    for (const Index count : counts)
      more.emplace_back(settings).add_override(fmt::format("cluster.{}={}", name, count),
                                               fmt::format("--{} {}", name, count));
  }
  return more;
}

void shorten(Settings& settings, Index steps) {
  settings.add_override(fmt::format("train.steps={}", kWarmUpSteps + steps), "--steps");
  for (const char* assignment : {"train.keep=last", "train.patience=none", "train.checkpoint_steps=none"})
    settings.add_override(assignment, "congru bench");
}

std::vector<Measurement> measure(const std::vector<Trial>& trials, RateUnit unit, const RunFolder& folder,
                                 Signals& signals, Console& console) {
  const FolderLock folder_lock(folder);
  JobRunner runner(job_in_allocation(trials.front().settings), folder, signals, console);
  std::vector<RunSpec> runs;
  for (const Trial& trial : trials) {
    Job job = job_in_allocation(trial.settings);
    ModelInfo model_info = trial.model_info(job, folder_lock.new_tokens());
    model_info.valid_slices = model_info.test_slices = 0;
    Plan plan = runner.place(job, model_info, trial.settings);
    runs.push_back({.job = std::move(job),
                    .model_info = std::move(model_info),
                    .plan = std::move(plan),
                    .token_folder = std::filesystem::absolute(folder_lock.new_tokens()),
                    .checkpoints = Checkpoints(folder.checkpoints()),
                    .reporting = Reporting::kMemory,
                    .keeps_results = false,
                    .traffic_only = unit == RateUnit::kBytes,
                    .measures_links = trial.measures_links});
  }
  std::vector<Measurement> rows;
  for (const RunSpec& run : runs) {
    const Trial& trial = trials[rows.size()];
    const ClusterSpec& cluster = run.job.cluster;
    Timekeeper keeper(
        fmt::format("measuring {} on {} of {} and {}", trial.measure, counted(cluster.workers, "worker"),
                    counted(run.plan.replicas, "replica"), counted(cluster.servers, "server")),
        console);
    forget_peak_memory();
    runner.open(run);
    if (const int signal = runner.run(run, keeper).signal; signal != 0) throw Interrupted{signal};
    rows.push_back(keeper.measurement(trial, run));
  }
  return rows;
}

}  // namespace

std::vector<Settings> cluster_sizes(const Settings& settings, const std::vector<Index>& workers,
                                    const std::vector<Index>& replicas, const std::vector<Index>& servers) {
  std::vector<Settings> sizes;
  for (const Settings& size : varied(varied({settings}, "workers", workers), "replicas", replicas)) {
    std::vector<Index> possible = servers;
    // Asked for alone, it is left for the planner to refuse.
    if (servers.size() > 1 && resolve_job(size).cluster.workers > 1) std::erase(possible, 0);
    for (Settings& one : varied({size}, "servers", possible)) sizes.push_back(std::move(one));
  }
  return sizes;
}

int run_series(std::vector<Trial> trials, RateUnit unit, const BenchOptions& options, Signals& signals,
               const std::function<std::string(const std::vector<Measurement>&)>& own_report) {
  Console console;
  for (Trial& trial : trials) shorten(trial.settings, options.steps);
  const Job first = job_in_allocation(trials.front().settings);
  const WorkFolder work(options.out, "bench", first.cluster.launcher);
  const RunFolder& folder = work.get();
  if (const std::optional<int> status = serve_unless_first(first, folder, signals, console)) return *status;
  try {
    const std::vector<Measurement> rows = measure(trials, unit, folder, signals, console);
    console.show_status("");
    print_result(own_report     ? own_report(rows)
                 : options.json ? measurements_json(rows, unit)
                                : measurements_table(rows, unit));
    return 0;
  } catch (const Interrupted& interrupted) {
    return status_after(interrupted.signal);
  }
}

}  // namespace congru
