#pragma once

#include <string>
#include <vector>

#include "job/model_info.h"
#include "job/settings.h"
#include "launch/bench/options.h"
#include "launch/cluster/join.h"
#include "launch/kubernetes/deployment.h"
#include "launch/serve/options.h"
#include "runtime/prediction/request_source.h"

// One function a command. Each returns the exit status, or throws.

namespace congru {

using Arguments = std::vector<std::string>;

// `files` are job files or text. An empty `out` means runs/NAME, and an empty `trace` none.
int train_command(const Arguments& files, const Settings& overrides, const Path& out, const Path& trace,
                  Signals& signals);
enum class PlanFormat { kTable, kJson, kDot };
int plan_command(const Arguments& files, const Settings& overrides, PlanFormat format);
int init_command(const Arguments& files, const Settings& overrides);
int eval_command(const Path& run, const Arguments& files, const Settings& overrides, const EvalSpec& spec,
                 bool json);
int predict_command(const Path& run, InputOptions input, const Settings& overrides,
                    const LineOptions& options);
int serve_command(const Path& run, const Settings& overrides, const LineOptions& defaults,
                  ServeOptions options, Signals& signals);
int inspect_command(const Path& folder, bool verify, bool json);
int export_command(const Path& folder, const Path& out, const std::string& dtype);
int similar_command(const Path& run, const InputOptions& input, Index top);
// With no `files`, or none that names data, a built-in job.
int bench_command(const Arguments& files, const Settings& overrides, const BenchOptions& options,
                  Signals& signals);
int bench_links_command(const Arguments& files, const Settings& overrides, const BenchOptions& options,
                        Signals& signals);
int bench_store_command(const Arguments& files, const Settings& overrides, const BenchOptions& options,
                        Signals& signals);
// `files` describe the cluster.
int run_command(const Arguments& files, const Settings& overrides, const Path& out, const Path& trace,
                const Arguments& program, Signals& signals);
int devices_command(bool json);
int join_command(const JoinOptions& options, Signals& signals);
// With a `program`, the objects run that, as `run_command` does.
int manifest_command(const Arguments& files, const Settings& overrides, const Arguments& program,
                     Deployment deployment);

// Refuses what `congru run` cannot do with this cluster.
void check_cluster_of_program(const Job& job, const Settings& settings);
// runs/NAME.
Path default_folder(Path first_file);
// Reads the data without keeping it.
ModelInfo scanned_model_info(Job job);
bool is_job_file(const Path& path);
// The FILE of `command`, or an empty text for standard input. One that is not there is a UsageError.
std::string input_file(const std::string& given, std::string_view command);
// What the files say, if they are job files, with the overrides on top.
Settings settings_from(const Arguments& files, const Settings& overrides);
// With the files as data.train, if they are data.
Settings with_data_files(const Arguments& files, Settings settings);
// Both, and what suits the data for the keys that are left open.
Settings chosen_settings(const Arguments& files, const Settings& overrides);
// For a command without a model: only what the job files say of the cluster, over a stand-in for the rest.
Settings cluster_settings_from(const Arguments& files, const Settings& overrides);

}  // namespace congru
