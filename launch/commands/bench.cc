#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/temporary_folder.h"
#include "launch/bench/built_in_job.h"
#include "launch/bench/links.h"
#include "launch/bench/series.h"
#include "launch/cluster/job_runner.h"
#include "launch/commands/commands.h"
#include "models/kind.h"

namespace congru {
namespace {

ModelInfo model_of_one(const ParameterSpec& parameter, Index rows_each_slice) {
  ModelInfo model_info{.parameters = {parameter}, .steps_per_epoch = 1};
  Workload& work = model_info.workload;
  for (const Operation operation : {Operation::kNorm, Operation::kUpdate})
    work.need({operation, parameter.by_rows()});
  work.row_floats.fixed = work.activation_floats.fixed = rows_each_slice * parameter.cols();
  return model_info;
}

// Without data, it is the built-in job, whose text is written into the folder.
Settings job_to_measure(const Arguments& files, const Settings& overrides, const BenchOptions& options,
                        const Path& folder) {
  Settings settings = with_data_files(files, settings_from(files, overrides));
  if (settings.has("data.train")) {
    settings = chosen_settings(files, overrides);
  } else {
    const Settings own = std::exchange(settings, built_in_job(options.words, folder));
    settings.add(own);
  }
  // Speed does not depend on the weights, and those of another vocabulary would have to be rewritten first.
  settings.add_override("model.init=none", "congru bench");
  return settings;
}

}  // namespace

int bench_command(const Arguments& files, const Settings& overrides, const BenchOptions& options,
                  Signals& signals) {
  const TemporaryFolder folder;
  const Settings settings = job_to_measure(files, overrides, options, folder.path());
  std::optional<Corpus> corpus;
  const auto model_info = [&](const Job& job, const Path& token_folder) {
    const std::unique_ptr<Kind> kind = kind_of(job);
    if (!corpus) corpus = kind->scan(job, token_folder);
    return kind->model_info(job, *corpus);
  };
  std::vector<Trial> trials;
  for (Settings& size : cluster_sizes(settings, options.workers, options.replicas, options.servers))
    trials.push_back({"training", std::move(size), model_info});
  return run_series(std::move(trials), RateUnit::kTokens, options, signals);
}

int bench_links_command(const Arguments& files, const Settings& overrides, const BenchOptions& options,
                        Signals& signals) {
  constexpr Index kWidth = 1024;
  constexpr Index kTriesEach = 2;
  const TemporaryFolder folder;
  Settings settings = job_to_measure(files, overrides, options, folder.path());
  const Job job = job_in_allocation(settings);
  if (job.cluster.servers == 0) throw UsageError("{}", kLinksNeedHosts);
  for (const std::string& key :
       {fmt::format("train.slices={}", job.cluster.workers), std::string("train.staleness=0"),
        std::string("train.precision=fp32"), std::string("cluster.weights_wire=fp32"),
        std::string("cluster.device=cpu"), std::string("cluster.replicas=1")})
    settings.add_override(key, "congru bench links");
  ModelInfo of_job;
  const auto model_info = [&](const Job& /*trial*/, const Path& token_folder) {
    of_job = kind_of(job)->model_info(job, kind_of(job)->scan(job, token_folder));
    const Index rows_each = options.link_mebibytes * (1 << 20) / (kWidth * kFloatBytes);
    return model_of_one({"table", {job.cluster.servers * rows_each, kWidth}, Storage::kRows, 1}, rows_each);
  };
  BenchOptions all_pairs = options;
  all_pairs.steps = kTriesEach * job.cluster.servers;
  return run_series(
      {{.measure = "links", .settings = settings, .model_info = model_info, .measures_links = true}},
      RateUnit::kBytes, all_pairs, signals, [&](const std::vector<Measurement>& rows) {
        return links_report(rows.front(), job, of_job, options.json);
      });
}

int bench_store_command(const Arguments& files, const Settings& overrides, const BenchOptions& options,
                        Signals& signals) {
  if (options.rows > options.table_rows)
    throw UsageError("--rows {} is more than the table has; raise --table-rows from {}", options.rows,
                     options.table_rows);
  if (std::ranges::count(options.servers, 0) > 0)
    throw UsageError("the store needs a server; leave 0 out of --servers");
  Settings settings = cluster_settings_from(files, overrides);
  settings.add_override(fmt::format("model.samples={}", options.rows), "--rows");

  std::vector<Trial> trials;
  const auto add = [&](const char* measure, const std::vector<Settings>& sizes,
                       const ParameterSpec& parameter, Index passes) {
    const Index rows = parameter.by_rows() ? options.rows : 0;
    const Index floats = parameter.by_rows() ? rows * parameter.cols() : parameter.size();
    const auto model_info = [=](const Job& /*job*/, const Path& /*token_folder*/) {
      return model_of_one(parameter, rows);
    };
    for (const Settings& size : sizes)
      trials.push_back({measure, size, model_info, passes * floats * kFloatBytes});
  };
  const ParameterSpec dense{"dense", {options.mebibytes, (1 << 20) / kFloatBytes}, Storage::kDense, 1};
  const bool has_servers = !options.servers.empty() || settings.has("cluster.servers");
  const std::vector<Settings> sizes =
      cluster_sizes(settings, options.workers, {1}, has_servers ? options.servers : std::vector<Index>{1});
  add("dense", sizes, dense, 2);
  add("rows", sizes, {"table", {options.table_rows, options.width}, Storage::kRows, 1}, 2);
  std::vector<Index> replicas = options.replicas.empty() ? std::vector<Index>{2} : options.replicas;
  std::erase(replicas, 1);
  if (!replicas.empty()) add("reduce", cluster_sizes(settings, {1}, replicas, {0}), dense, 1);
  return run_series(std::move(trials), RateUnit::kBytes, options, signals);
}

}  // namespace congru
