#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/temporary_folder.h"
#include "launch/bench/built_in_job.h"
#include "launch/bench/series.h"
#include "launch/commands/commands.h"
#include "worker/kind.h"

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

}  // namespace

int bench_command(const Arguments& files, const Settings& overrides, const BenchOptions& options,
                  Signals& signals) {
  Settings settings = files.empty() ? overrides : settings_from(files, overrides);
  const TemporaryFolder folder;
  if (!settings.has("data.train")) {
    const Settings own = std::exchange(settings, built_in_job(options.words, folder.path()));
    settings.add(own);
  }
  // Speed does not depend on the weights, and those of another vocabulary would have to be rewritten first.
  settings.add_override("model.init=none", "congru bench");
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
