#include "launch/command_line.h"

#include <CLI/CLI.hpp>
#include <map>

#include "base/error.h"
#include "base/version.h"
#include "job/values.h"
#include "launch/cluster/launchers.h"
#include "launch/commands/commands.h"
#include "launch/completion.h"
#include "launch/kubernetes/pods.h"
#include "ops/devices.h"
#include "runtime/task_process.h"

namespace congru {
namespace {

// Whatever any command takes.
struct Options {
  Arguments files;
  std::string run;
  std::string file;
  std::string out;
  std::string trace;
  bool json = false;
  bool dot = false;
  bool lines = false;
  bool exclude_seen = false;
  Index neighbours = 10;
  std::vector<Index> cutoffs;
  Arguments assignments;
  std::map<std::string, std::string> shorthands;  // By key.
  std::map<std::string, std::string> predicting;  // By flag.
  JoinOptions join;
  Deployment deployment;
  Index in_deployment = 0;  // Its number, in a pod.
  BenchOptions bench;
  Arguments program;  // With its arguments.
};

void add_text_option(CLI::App& command, const std::string& flag, std::map<std::string, std::string>& values,
                     const std::string& key, const std::string& type, const std::string& help) {
  command
      .add_option_function<std::string>(
          flag, [&values, key](const std::string& text) { values[key] = text; }, help)
      ->type_name(type)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
}

std::string flag_of(const std::string& key) { return "--" + key.substr(key.find('.') + 1); }

void add_shorthand(CLI::App& command, Options& options, const std::string& key, const std::string& type,
                   const std::string& help) {
  add_text_option(command, flag_of(key), options.shorthands, key, type, fmt::format("{} ({})", help, key));
}

void add_set(CLI::App& command, Options& options) {
  command.add_option("--set", options.assignments, "Override a job key, as in --set model.hidden=512")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
}

void add_device_flags(CLI::App& command, Options& options) {
  add_shorthand(command, options, "cluster.device", "KIND", "cpu, cuda or auto");
  add_shorthand(command, options, "cluster.gpus", "0,1,...", "The GPUs that may be used");
  add_shorthand(command, options, "cluster.threads", "N", "CPU threads for each worker");
  add_set(command, options);
}

void add_launcher_flags(CLI::App& command, Options& options) {
  add_shorthand(command, options, "cluster.launcher", "NAME", "local, ssh, slurm, mpi or manual");
  add_shorthand(command, options, "cluster.hostfile", "FILE", "The hosts, one on each line");
  add_device_flags(command, options);
}

void add_cluster_flags(CLI::App& command, Options& options) {
  add_shorthand(command, options, "cluster.workers", "N", "Worker processes");
  add_shorthand(command, options, "cluster.servers", "N", "Parameter servers");
  add_shorthand(command, options, "cluster.replicas", "N", "Devices for each worker");
  add_launcher_flags(command, options);
}

void add_model_flags(CLI::App& command, Options& options) {
  add_shorthand(command, options, "model.kind", "KIND", kind_names());
  add_shorthand(command, options, "model.from", "RUN", "Start from that run's trained model");
}

void add_job(CLI::App& command, Options& options) {
  command
      .add_option("FILE", options.files,
                  "Job files (.toml), of which later ones override earlier ones; or data")
      ->required();
  add_model_flags(command, options);
  add_cluster_flags(command, options);
}

void add_train(CLI::App& app, Options& options) {
  CLI::App& train = *app.add_subcommand("train", "Train a job, or on data; the same command again resumes");
  train.add_option("--out", options.out, "The run folder (default: runs/NAME, after the first file)")
      ->type_name("DIR");
  train.add_option("--trace", options.trace, "Write a timeline of all tasks, for Perfetto")
      ->type_name("FILE");
  add_job(train, options);
}

void add_plan(CLI::App& app, Options& options) {
  CLI::App& plan = *app.add_subcommand("plan", "Show where a job's tasks would go, or why it cannot run");
  CLI::Option* json = plan.add_flag("--json", options.json, "Print one line of JSON");
  plan.add_flag("--dot", options.dot, "Print a graph for Graphviz")->excludes(json);
  add_job(plan, options);
}

void add_count(CLI::App& command, const std::string& flag, Index& count, Index most,
               const std::string& help) {
  command.add_option(flag, count, fmt::format("{} (default: {})", help, count))
      ->type_name("N")
      ->check(CLI::Range(Index{1}, most).description(""));
}

void add_bench_flags(CLI::App& command, Options& options) {
  BenchOptions& bench = options.bench;
  const auto add_list = [&](const std::string& flag, std::vector<Index>& counts, const std::string& help) {
    command.add_option(flag, counts, help)->type_name("N,N,...")->delimiter(',')->allow_extra_args(false);
  };
  add_list("--workers", bench.workers, "The numbers of workers to try");
  add_list("--servers", bench.servers, "The numbers of servers to try");
  add_list("--replicas", bench.replicas, "The numbers of devices for each worker to try");
  add_count(command, "--steps", bench.steps, 100'000, "The steps to time, after five more");
  command
      .add_option("--out", bench.out, "With a launcher, a folder that all hosts share (default: runs/bench)")
      ->type_name("DIR");
  command.add_flag("--json", bench.json, "Print one line of JSON");
  add_launcher_flags(command, options);
}

void add_bench(CLI::App& app, Options& options) {
  CLI::App& bench =
      *app.add_subcommand("bench", "Measure a job, or the store alone, on clusters of several sizes");
  bench.add_option("FILE", options.files, "Job files or data, as for train (default: a built-in job)");
  add_shorthand(bench, options, "model.kind", "KIND", kind_names());
  add_count(bench, "--words", options.bench.words, 50'000'000, "The rows of the built-in job's tables");
  add_bench_flags(bench, options);

  CLI::App& store =
      *bench.add_subcommand("store", "Measure push and pull alone, and the reduction between replicas");
  store.add_option("FILE", options.files, "Job files that describe the cluster");
  add_count(store, "--mebibytes", options.bench.mebibytes, 1 << 16, "The size of the dense parameter");
  add_count(store, "--table-rows", options.bench.table_rows, Index{1} << 31, "The rows of the table");
  add_count(store, "--width", options.bench.width, 1 << 16, "The floats in a row");
  add_count(store, "--rows", options.bench.rows, 1 << 20,
            "The rows that each worker pulls and pushes in a step");
  add_bench_flags(store, options);

  CLI::App& links = *bench.add_subcommand(
      "links", "Measure the network between each pair of hosts, and the step that it allows");
  links.add_option("FILE", options.files,
                   "Job files that describe the cluster and the job (default: a built-in job)");
  add_count(links, "--mebibytes", options.bench.link_mebibytes, 1 << 12,
            "What each pair exchanges in one try");
  links.add_option("--out", options.bench.out, "A folder for the logs, which all hosts share")
      ->type_name("DIR");
  links.add_flag("--json", options.bench.json, "Print one JSON object");
  add_cluster_flags(links, options);
}

void add_run(CLI::App& app, Options& options) {
  CLI::App& run = *app.add_subcommand("run", "Run your own program as the workers, against the store");
  run.add_option("FILE", options.files, "Job files that describe the cluster");
  run.add_option("--out", options.out, "A folder for the logs, which all hosts share (default: runs/PROGRAM)")
      ->type_name("DIR");
  add_cluster_flags(run, options);
  run.footer("The program and its arguments come last: congru run --workers 2 -- ./my-program data");
}

void add_init(CLI::App& app, Options& options) {
  CLI::App& init = *app.add_subcommand("init", "Print a job with good settings for some data");
  init.add_option("FILE", options.files, "The data to train on; for pairs of texts, source and target")
      ->required();
  add_model_flags(init, options);
  add_set(init, options);
}

void add_exclude_seen(CLI::App& command, Options& options) {
  command.add_flag("--exclude-seen", options.exclude_seen, "Recommender: leave out the session's own items");
}

void add_eval(CLI::App& app, Options& options) {
  CLI::App& eval = *app.add_subcommand("eval", "Score a trained model on some data");
  eval.add_option("RUN", options.run, "The run folder")->required();
  eval.add_option("FILE", options.files, "The data to score; for pairs of texts, source and target")
      ->required();
  eval.add_flag("--json", options.json, "Print one line of JSON");
  eval.add_option("--at", options.cutoffs, "Recommender: more cutoffs for recall and MRR, beside 20")
      ->type_name("K,K,...")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::Range(1, 10'000).description(""));
  add_exclude_seen(eval, options);
  add_text_option(eval, "--length", options.predicting, "--length", "N",
                  "Translator: the most tokens of a translation");
  add_device_flags(eval, options);
}

void add_predict(CLI::App& app, Options& options) {
  CLI::App& predict = *app.add_subcommand(
      "predict", "Answer each line, or each row of a table: a continuation, a label, items or a translation");
  predict.add_option("RUN", options.run, "The run folder")->required();
  predict.add_option("FILE", options.file, "A table, or lines (default: lines from standard input)");
  predict.add_flag("--lines", options.lines, "Read FILE as lines, even if it has a header");
  predict.add_flag("--json", options.json, "Print one JSON object for each input, with scores");
  add_exclude_seen(predict, options);
  const auto add = [&](const std::string& flag, const std::string& type, const std::string& help) {
    add_text_option(predict, flag, options.predicting, flag, type, help);
  };
  add("--temperature", "T",
      "Language: below 1 is safer, and 0 always takes the likeliest token (default: 1)");
  add("--top", "K", "The K likeliest labels, or items (default: 10); language: draw among that many tokens");
  add("--beam", "N", "Translator: the beam's width (default: 5)");
  add("--length", "N",
      "The most tokens to write (default: language, 100 or 500 characters; translator, by its training "
      "data)");
  add("--seed", "N", "Language: another seed gives other draws (default: 1)");
  add_device_flags(predict, options);
}

void add_similar(CLI::App& app, Options& options) {
  CLI::App& similar =
      *app.add_subcommand("similar", "Print the nearest words or items to each line of the input");
  similar.add_option("RUN", options.run, "The run folder")->required();
  similar.add_option("FILE", options.file, "A word or an item on each line (default: standard input)");
  add_count(similar, "--top", options.neighbours, 10'000, "How many");
  similar.add_flag("--json", options.json, "Print one JSON object for each line, with the cosines");
}

void add_join(CLI::App& app, JoinOptions& options) {
  CLI::App& join = *app.add_subcommand("join", "Offer this host to a job, as its agent");
  join.add_option("ADDRESS", options.address, "The scheduler's HOST:PORT, or the run folder")->required();
  join.add_option("--name", options.name, "This host's name in the job (default: its host name)")
      ->type_name("NAME");
  join.add_option("--secret-file", options.secret_file,
                  "The job's secret (default: CONGRU_SECRET, or the run folder's)")
      ->type_name("FILE");
  join.add_option_function<Arguments>(kRankWordFlag,
                                      [&options](const Arguments& words) {
                                        for (const std::string& word : words)
                                          options.rank_command.push_back(word.substr(1));
                                      })
      ->group("")
      ->allow_extra_args(false);
  join.add_flag("--leave-on-signal", options.leave_on_signal,
                "On Ctrl-C or SIGTERM, take only this host out (default: save and end the whole run)");
  join.footer("For `congru run`, the program and its arguments come last, after --.");
  join.add_option("--wait", options.wait_seconds, "How long to wait for the scheduler (default: 600)")
      ->type_name("SECONDS")
      ->check([](const std::string& text) {
        return text.find_first_not_of("0123456789.") == std::string::npos
                   ? ""
                   : "write a number of seconds, such as 60";
      });
}

void add_manifest(CLI::App& app, Options& options) {
  CLI::App& manifest = *app.add_subcommand("manifest", "Print Kubernetes objects that run a job");
  Deployment& deployment = options.deployment;
  manifest
      .add_option("--image", deployment.image, "An image with congru in its PATH (default: congru:VERSION)")
      ->type_name("IMAGE");
  manifest
      .add_option("--claim", deployment.claim, "A volume claim that all pods can write (default: congru)")
      ->type_name("NAME");
  manifest
      .add_option("--mount", deployment.mount,
                  "Where pods see it (default: where this machine has it mounted)")
      ->type_name("DIR");
  manifest
      .add_option("--out", deployment.run_folder, "The run folder (default: runs/NAME, after the first file)")
      ->type_name("DIR");
  manifest.add_option("--name", deployment.name, "For the objects (default: the run folder's)")
      ->type_name("NAME");
  const auto add_memory = [&](const std::string& role, std::string& quantity) {
    manifest
        .add_option(
            fmt::format("--{}-memory", role), quantity,
            fmt::format("The memory that each {}'s pod asks for, such as 8Gi (default: as planned)", role))
        ->type_name("SIZE");
  };
  add_memory("worker", deployment.worker_memory);
  add_memory("server", deployment.server_memory);
  add_job(manifest, options);
  manifest.get_option("FILE")->required(false);
  manifest.footer("For your own program, put it last: congru manifest --workers 2 -- python train.py");
}

Settings overrides_in(const Options& options) {
  Settings overrides;
  for (const std::string& assignment : options.assignments)
    overrides.add_override(assignment, "--set " + assignment);
  for (const auto& [key, text] : options.shorthands) {
    const bool list = key == "cluster.gpus" && text != "all" && !text.starts_with('[');
    const bool folder = key == "model.from";
    overrides.add_override(fmt::format("{}={}", key,
                                       list     ? "[" + text + "]"
                                       : folder ? toml_string(text)
                                                : text),
                           flag_of(key) + " " + text);
  }
  return overrides;
}

LineOptions predict_options_in(const Options& options) {
  Settings flags;
  for (const auto& [flag, text] : options.predicting) {
    flags.add_override(fmt::format("{}={}{}", flag, text.starts_with('.') ? "0" : "", text),
                       "the command line");
  }
  LineOptions chosen{.exclude_seen = options.exclude_seen};
  if (const Setting* given = flags.find("--temperature")) chosen.temperature = read_number(*given, {0, 100});
  if (const Setting* given = flags.find("--top")) chosen.top = read_integer(*given, 1, 2'147'483'647);
  if (const Setting* given = flags.find("--beam")) chosen.beam = read_integer(*given, 1, 2'147'483'647);
  if (const Setting* given = flags.find("--length")) chosen.length = read_integer(*given, 1, 1'000'000);
  if (const Setting* given = flags.find("--seed"))
    chosen.seed = static_cast<std::uint32_t>(read_integer(*given, 0, 4'294'967'295));
  return chosen;
}

int dispatch(const CLI::App& parsed, const Options& options) {
  const std::string& command = parsed.get_name();
  const Settings overrides = overrides_in(options);
  // A user's program, which these may start, keeps the environment that the user gave it.
  if (command != "run" && command != "join" && options.program.empty()) set_gpu_environment();
  if (command == kTaskCommand) return run_task(options.program);
  const InputOptions input{options.file, options.lines, options.json};
  if (command == "predict")
    return predict_command(options.run, input, overrides, predict_options_in(options));
  if (command == "similar") return similar_command(options.run, input, options.neighbours);
  if (command == "devices") return devices_command(options.json);
  if (command == "completion") {
    print_result(bash_completion(*parsed.get_parent()));
    return 0;
  }
  // All of these may make temporary files.
  Signals signals(command == "train" || command == "bench" || command == "run" || command == "join");
  if (command == "train" || command == "run") {
    const auto schedule = [&] {
      return command == "train"
                 ? train_command(options.files, overrides, options.out, options.trace, signals)
                 : run_command(options.files, overrides, options.out, options.program, signals);
    };
    return options.in_deployment == 0
               ? schedule()
               : schedule_in_pod(options.in_deployment, RunFolder(options.out), signals, schedule);
  }
  if (command == "bench" && parsed.got_subcommand("links"))
    return bench_links_command(options.files, overrides, options.bench, signals);
  if (command == "bench")
    return (parsed.got_subcommand("store") ? bench_store_command : bench_command)(options.files, overrides,
                                                                                  options.bench, signals);
  if (command == "join" && options.in_deployment != 0)
    return join_in_pod(options.in_deployment, options.join, signals);
  if (command == "join") return join_command(options.join, signals);
  if (command == "init") return init_command(options.files, overrides);
  if (command == "eval")
    return eval_command(options.run, options.files, overrides,
                        {options.cutoffs, options.exclude_seen, predict_options_in(options).length},
                        options.json);
  if (command == "manifest")
    return manifest_command(options.files, overrides, options.program, options.deployment);
  return plan_command(options.files, overrides,
                      options.json  ? PlanFormat::kJson
                      : options.dot ? PlanFormat::kDot
                                    : PlanFormat::kTable);
}

// What follows "--" is the user's program, which no parser of ours may touch. Returns the words before it.
int split_off_program(int argc, const char* const* argv, Options& options) {
  const Arguments words(argv, argv + argc);
  const auto mark = std::ranges::find(words, "--");
  if (mark == words.end() ||
      (words[1] != "run" && words[1] != "join" && words[1] != "manifest" && words[1] != kTaskCommand))
    return argc;
  options.join.rank_command = options.program = {mark + 1, words.end()};
  return static_cast<int>(mark - words.begin());
}

}  // namespace

int run_command_line(int argc, const char* const* argv) {
  CLI::App app("Congru trains GRU models, dense and row-sparse, alone or with parameter servers.", "congru");
  app.set_version_flag("--version", "congru " + version());
  app.require_subcommand(0, 1);
  Options options;
  add_train(app, options);
  add_plan(app, options);
  add_bench(app, options);
  add_init(app, options);
  add_eval(app, options);
  add_predict(app, options);
  add_similar(app, options);
  app.add_subcommand("devices", "Show this host's CPUs and GPUs, or why there is no GPU")
      ->add_flag("--json", options.json, "Print one line of JSON");
  add_join(app, options.join);
  add_manifest(app, options);
  add_run(app, options);
  for (const char* command : {"train", "run", "join"})
    app.get_subcommand(command)->add_option(kDeploymentFlag, options.in_deployment)->group("");
  app.add_subcommand("completion", "Print a script that completes commands and flags in bash and zsh");
  // The name is only for `ps`.
  app.add_subcommand(kTaskCommand)->group("")->add_option("NAME");
  app.footer("Start with `congru train some-text.txt`. Each command has its own --help.");
  try {
    app.parse(split_off_program(argc, argv, options), argv);
  } catch (const CLI::Success& done) {
    return app.exit(done);
  } catch (const CLI::ParseError& error) {
    const auto commands = app.get_subcommands();
    if (commands.empty()) throw UsageError("there is no command {}; see `congru --help`", argv[1]);
    const bool extra =
        error.get_name() == "ExtrasError" && commands[0]->get_option_no_throw("--set") != nullptr;
    throw UsageError("{}; {}see `congru {} --help`", error.what(),
                     extra ? "give a job's key as in --set train.epochs=3, and " : "",
                     commands[0]->get_name());
  }
  if (app.get_subcommands().empty()) throw UsageError("name a command\n\n{}", app.help());
  return dispatch(*app.get_subcommands().front(), options);
}

}  // namespace congru
