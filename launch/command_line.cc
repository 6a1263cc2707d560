#include "launch/command_line.h"

#include "base/error.h"
#include "job/values.h"
#include "launch/commands/commands.h"
#include "launch/completion.h"
#include "launch/kubernetes/pods.h"
#include "launch/options.h"
#include "ops/devices.h"
#include "runtime/task_process.h"

namespace congru {
namespace {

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

void refuse_url_as_run_folder(const std::string& command, const Options& options) {
  const bool is_program =
      command == "run" || command == "join" || (command == "manifest" && !options.program.empty());
  if (!is_program &&
      (is_url(options.out) || is_url(options.bench.out) || is_url(options.deployment.run_folder)))
    throw UsageError(
        "--out is a URL, which only a program of your own can have; name a local or mounted folder");
}

int schedule_job(const std::string& command, const Options& options, const Settings& overrides,
                 Signals& signals) {
  const auto schedule = [&] {
    return command == "train"
               ? train_command(options.files, overrides, options.out, options.trace, signals)
               : run_command(options.files, overrides, options.out, options.trace, options.program, signals);
  };
  return options.in_deployment == 0
             ? schedule()
             : schedule_in_pod(options.in_deployment, RunFolder(options.out), signals, schedule);
}

int dispatch(const CLI::App& parsed, const Options& options) {
  const std::string& command = parsed.get_name();
  const Settings overrides = overrides_in(options);
  // A user's program, which these may start, needs another setting.
  if (command != "run" && command != "join" && options.program.empty()) set_gpu_environment();
  if (command == kTaskCommand) return run_task(options.program);
  const InputOptions input{options.file, options.lines, options.json};
  if (command == "predict")
    return predict_command(options.run, input, overrides, predict_options_in(options));
  if (command == "similar") return similar_command(options.run, input, options.neighbours);
  if (command == "inspect") return inspect_command(options.run, options.verify, options.json);
  if (command == "devices") return devices_command(options.json);
  if (command == "completion") {
    print_result(bash_completion(*parsed.get_parent()));
    return 0;
  }
  // All of these may make temporary files.
  Signals signals(command == "train" || command == "bench" || command == "run" || command == "join" ||
                  command == "serve");
  if (command == "serve")
    return serve_command(options.run, overrides, predict_options_in(options), options.serve, signals);
  if (command == "export") return export_command(options.run, options.out, options.dtype);
  refuse_url_as_run_folder(command, options);
  if (command == "train" || command == "run") return schedule_job(command, options, overrides, signals);
  if (command == "bench" && parsed.got_subcommand("links"))
    return bench_links_command(options.files, overrides, options.bench, signals);
  if (command == "bench")
    return (parsed.got_subcommand("store") ? bench_store_command : bench_command)(options.files, overrides,
                                                                                  options.bench, signals);
  if (command == "join" && options.in_deployment != 0)
    return join_in_pod(options.in_deployment, RunFolder(options.out), options.join, signals);
  if (command == "join") return join_command(options.join, signals);
  if (command == "init") return init_command(options.files, overrides);
  if (command == "eval")
    return eval_command(
        options.run, options.files, overrides,
        {options.cutoffs, options.exclude_seen, options.last, predict_options_in(options).length},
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
  CLI::App app(
      "Congru trains models with large embedding tables, on one machine or on a cluster: your own in PyTorch "
      "or C++, or one of five built-in GRU models.",
      "congru");
  Options options;
  add_commands(app, options);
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
