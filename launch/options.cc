#include "launch/options.h"

#include "base/version.h"
#include "launch/cluster/launchers.h"
#include "launch/kubernetes/pods.h"
#include "models/kind.h"
#include "runtime/task_process.h"

namespace congru {
namespace {

void add_text_option(CLI::App& command, const std::string& flag, std::map<std::string, std::string>& values,
                     const std::string& key, const std::string& type, const std::string& help) {
  command
      .add_option_function<std::string>(
          flag, [&values, key](const std::string& text) { values[key] = text; }, help)
      ->type_name(type)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
}

// Examples are indented by four spaces, to set them apart from the flags and commands, which have two.
void add_examples(CLI::App& command, std::initializer_list<const char*> examples,
                  const std::string& note = "") {
  std::string footer = note.empty() ? "" : note + "\n\n";
  footer += examples.size() == 1 ? "Example:" : "Examples:";
  for (const char* example : examples) footer += fmt::format("\n    {}", example);
  command.footer(footer);
}

void add_shorthand(CLI::App& command, Options& options, const std::string& key, const std::string& type,
                   const std::string& help) {
  add_text_option(command, flag_of(key), options.shorthands, key, type, fmt::format("{} ({})", help, key));
}

void add_set(CLI::App& command, Options& options) {
  command
      .add_option("--set", options.assignments,
                  "Change one setting, as in --set model.hidden=512; may be repeated")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
}

void add_device_flags(CLI::App& command, Options& options) {
  add_shorthand(command, options, "cluster.device", "KIND",
                "Where to compute: cpu, cuda (NVIDIA GPUs), or auto to use GPUs if possible");
  add_shorthand(command, options, "cluster.gpus", "0,1,...",
                "Use only these GPUs, numbered as in `congru devices`");
  add_shorthand(command, options, "cluster.threads", "N", "CPU threads for each worker");
  add_set(command, options);
}

void add_launcher_flags(CLI::App& command, Options& options) {
  add_shorthand(
      command, options, "cluster.launcher", "NAME",
      "How to start the processes: local (this machine), ssh, slurm, mpi, or manual (you run `congru join`)");
  add_shorthand(command, options, "cluster.hostfile", "FILE",
                "A file that lists the machines to use, one on each line");
  add_device_flags(command, options);
}

void add_cluster_flags(CLI::App& command, Options& options) {
  add_shorthand(command, options, "cluster.workers", "N", "How many worker processes share the training");
  add_shorthand(command, options, "cluster.servers", "N",
                "How many parameter servers hold and update the weights");
  add_shorthand(command, options, "cluster.replicas", "N",
                "How many devices (usually GPUs) each worker uses");
  add_launcher_flags(command, options);
}

void add_model_flags(CLI::App& command, Options& options) {
  add_shorthand(command, options, "model.kind", "KIND", "The kind of model: " + kind_names());
  add_shorthand(command, options, "model.from", "RUN", "Fine-tune the trained model in this run folder");
}

void add_job(CLI::App& command, Options& options) {
  command
      .add_option("FILE", options.files,
                  "Data files, or job files (.toml) with settings; later job files override earlier ones")
      ->required();
  add_model_flags(command, options);
  add_cluster_flags(command, options);
}

void add_trace(CLI::App& command, Options& options) {
  command
      .add_option("--trace", options.trace,
                  "Write a timeline of what each process does, to view at ui.perfetto.dev")
      ->type_name("FILE");
}

void add_train(CLI::App& app, Options& options) {
  CLI::App& train =
      *app.add_subcommand("train", "Train a model on your data, or resume training that was stopped");
  train
      .add_option("--out", options.out,
                  "The run folder, for the model, checkpoints and logs (default: runs/NAME, named after the "
                  "first file)")
      ->type_name("DIR");
  add_trace(train, options);
  add_job(train, options);
  add_examples(train,
               {"congru train book.txt", "congru train reviews.csv --kind classifier --set train.epochs=3"},
               "Ctrl-C saves a checkpoint and stops. Run the same command again to resume.");
}

void add_plan(CLI::App& app, Options& options) {
  CLI::App& plan = *app.add_subcommand(
      "plan", "Check that a job can run, and see which machines and how much memory it would use");
  CLI::Option* json = plan.add_flag("--json", options.json, "Print one line of JSON");
  plan.add_flag("--dot", options.dot, "Print the plan as a graph in Graphviz's DOT format")->excludes(json);
  add_job(plan, options);
  add_examples(plan, {"congru plan job.toml --workers 4 --servers 2"});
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
  add_list("--workers", bench.workers, "The numbers of worker processes to try");
  add_list("--servers", bench.servers, "The numbers of parameter servers to try");
  add_list("--replicas", bench.replicas, "The numbers of devices (usually GPUs) per worker to try");
  add_count(command, "--steps", bench.steps, 100'000, "How many steps to time, after five warm-up steps");
  command
      .add_option(
          "--out", bench.out,
          "A working folder, which all machines must share (default: temporary; with a launcher, runs/bench)")
      ->type_name("DIR");
  command.add_flag("--json", bench.json, "Print one line of JSON");
  add_launcher_flags(command, options);
}

void add_bench(CLI::App& app, Options& options) {
  CLI::App& bench =
      *app.add_subcommand("bench", "Compare training speed with different numbers of workers and servers");
  bench.add_option("FILE", options.files,
                   "Data files or job files (.toml), as for `congru train` (default: a built-in job)");
  add_shorthand(bench, options, "model.kind", "KIND", "The kind of model: " + kind_names());
  add_count(bench, "--words", options.bench.words, 50'000'000, "The vocabulary size of the built-in job");
  add_bench_flags(bench, options);
  add_examples(bench, {"congru bench job.toml --workers 1,2 --servers 0,1"});

  CLI::App& store = *bench.add_subcommand(
      "store", "Measure how fast weights and gradients are exchanged, without computing a model");
  store.add_option("FILE", options.files, "Job files (.toml) with the cluster's settings");
  add_count(store, "--mebibytes", options.bench.mebibytes, 1 << 16,
            "The size in MiB of the dense weights, which are sent whole in every step");
  add_count(store, "--table-rows", options.bench.table_rows, Index{1} << 31,
            "How many rows the embedding table has");
  add_count(store, "--width", options.bench.width, 1 << 16, "How many floats each row of the table has");
  add_count(store, "--rows", options.bench.rows, 1 << 20,
            "How many rows of the table each worker reads and updates in a step");
  add_bench_flags(store, options);
  add_examples(store, {"congru bench store --workers 1,2 --servers 1,2"});

  CLI::App& links = *bench.add_subcommand(
      "links", "Find out whether the network between your machines slows training down");
  links.add_option("FILE", options.files,
                   "Job files (.toml) with the cluster's and the model's settings (default: a built-in job)");
  add_count(links, "--mebibytes", options.bench.link_mebibytes, 1 << 12,
            "How many MiB each pair of machines exchanges in one measurement");
  links.add_option("--out", options.bench.out, "A folder for the logs, which all machines must share")
      ->type_name("DIR");
  links.add_flag("--json", options.bench.json, "Print one JSON object");
  add_cluster_flags(links, options);
  add_examples(links, {"congru bench links job.toml --launcher ssh --hostfile hosts.txt"});
}

void add_run(CLI::App& app, Options& options) {
  CLI::App& run = *app.add_subcommand(
      "run", "Train with your own PyTorch or C++ program, using Congru's parameter servers");
  run.add_option("FILE", options.files, "Job files (.toml) with the cluster's settings");
  run.add_option("--out", options.out,
                 "A folder for the logs and the metrics, or a URL for the metrics (default: runs/PROGRAM; on "
                 "one machine, temporary)")
      ->type_name("DIR");
  add_trace(run, options);
  add_cluster_flags(run, options);
  add_examples(run,
               {"congru run --workers 2 -- python train.py",
                "congru run --workers 4 --servers 2 -- ./my-program data"},
               "Put your program and its arguments last, after --. Each worker runs one copy of it.");
}

void add_init(CLI::App& app, Options& options) {
  CLI::App& init =
      *app.add_subcommand("init", "Print a job file with settings that suit your data, for you to edit");
  init.add_option("FILE", options.files,
                  "The data to train on; for a translator, a table, or a source file and a target file")
      ->required();
  add_model_flags(init, options);
  add_set(init, options);
  add_examples(init,
               {"congru init book.txt > job.toml", "congru init reviews.csv --kind classifier > job.toml"});
}

void add_exclude_seen(CLI::App& command, Options& options) {
  command.add_flag("--exclude-seen", options.exclude_seen,
                   "Recommender: do not recommend items that are already in the session");
}

void add_eval(CLI::App& app, Options& options) {
  CLI::App& eval = *app.add_subcommand("eval", "Measure how well a trained model does on test data");
  eval.add_option("RUN", options.run, "The folder that `congru train` wrote, such as runs/book")->required();
  eval.add_option("FILE", options.files,
                  "The test data; for a translator, a table, or a source file and a target file")
      ->required();
  eval.add_flag("--json", options.json, "Print one line of JSON");
  eval.add_option("--at", options.cutoffs,
                  "Recommender: report recall, MRR and NDCG for the top K items, as well as the top 20")
      ->type_name("K,K,...")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::Range(1, 10'000).description(""));
  add_exclude_seen(eval, options);
  eval.add_flag("--last", options.last,
                "Recommender: score only the last item of each session, as papers do");
  add_text_option(eval, "--length", options.predicting, "--length", "N",
                  "Translator: the maximum length of a translation, in tokens");
  add_device_flags(eval, options);
  add_examples(eval, {"congru eval runs/reviews test.csv"});
}

void add_answer_flags(CLI::App& command, Options& options) {
  add_exclude_seen(command, options);
  const auto add = [&](const std::string& flag, const std::string& type, const std::string& help) {
    add_text_option(command, flag, options.predicting, flag, type, help);
  };
  add("--temperature", "T",
      "Language model: lower gives more predictable text, and 0 always takes the likeliest token (default: "
      "1)");
  add("--top", "K",
      "Print the K likeliest labels (classifier) or items (recommender, default: 10), or sample from only "
      "the K likeliest tokens (language model)");
  add("--beam", "N", "Translator: how many candidate translations the beam search keeps (default: 5)");
  add("--length", "N",
      "The maximum number of tokens to write (default: 100 for a language model, or 500 if its tokens are "
      "characters; for a translator, based on its training data)");
  add("--seed", "N", "Language model: the random seed; change it to get different text (default: 1)");
  add_device_flags(command, options);
}

void add_predict(CLI::App& app, Options& options) {
  CLI::App& predict = *app.add_subcommand(
      "predict", "Use a trained model to continue text, classify, recommend, translate or answer questions");
  predict.add_option("RUN", options.run, "The folder that `congru train` wrote, such as runs/book")
      ->required();
  predict.add_option(
      "FILE", options.file,
      "A table (CSV, TSV, JSON or Parquet), or a file with one input on each line (default: standard input)");
  predict.add_flag("--lines", options.lines,
                   "Treat each line of FILE as one input, even if FILE looks like a table");
  predict.add_flag("--json", options.json, "Print one JSON object for each input, with scores");
  add_answer_flags(predict, options);
  add_examples(predict,
               {"echo \"Once upon a\" | congru predict runs/book", "congru predict runs/reviews new.csv"});
}

void add_serve(CLI::App& app, Options& options) {
  CLI::App& serve =
      *app.add_subcommand("serve", "Answer HTTP requests with a trained model, and follow its run");
  ServeOptions& own = options.serve;
  serve.add_option("RUN", options.run, "The folder that `congru train` wrote, such as runs/book")->required();
  serve.add_option("--port", own.port, "The port to listen on; 0 takes a free one (default: 8501)")
      ->type_name("N")
      ->check(CLI::Range(0, 65535).description(""));
  serve.add_option("--host", own.host, "The address to listen on (default: 127.0.0.1)")->type_name("ADDRESS");
  serve.add_option("--name", own.name, "The model's name in URLs (default: the folder's)")->type_name("NAME");
  add_count(serve, "--max-bytes", own.most_bytes, 1 << 30, "The largest body that a request may have");
  add_count(serve, "--queue", own.most_waiting, 1 << 24,
            "The most instances that may wait, and so be in one request");
  add_answer_flags(serve, options);
  add_examples(serve,
               {"congru serve runs/reviews --port 8501",
                R"(curl localhost:8501/v1/models/reviews:predict -d '{"instances": ["a fine film"]}')"});
}

void add_saves_commands(CLI::App& app, Options& options) {
  const auto add = [&](const char* name, const char* help) -> CLI::App& {
    CLI::App& command = *app.add_subcommand(name, help);
    command.add_option("FOLDER", options.run, "A run folder or a program's save, as a path or a URL")
        ->required();
    return command;
  };
  CLI::App& inspect = add("inspect", "List a folder's checkpoints, and the parameters of the newest");
  inspect.add_flag("--json", options.json, "Print one line of JSON");
  inspect.add_flag("--verify", options.verify, "Read every byte, and fail if any checkpoint is damaged");
  add_examples(inspect, {"congru inspect runs/book", "congru inspect s3://shop/tuesday --verify"});
  CLI::App& to_export = add("export", "Write the weights of a checkpoint as one safetensors file");
  to_export.add_option("OUT", options.out, "The file to write")->required();
  to_export
      .add_option("--dtype", options.dtype, "fp32, bf16, or int8 with a scale for each row (default: fp32)")
      ->type_name("TYPE")
      ->transform(CLI::IsMember({"fp32", "bf16", "int8"}, CLI::ignore_case).description(""));
  add_examples(to_export, {"congru export s3://shop/tuesday model.safetensors --dtype bf16"});
}

void add_similar(CLI::App& app, Options& options) {
  CLI::App& similar = *app.add_subcommand(
      "similar", "Find the words or items that a trained model considers most similar to yours");
  similar.add_option("RUN", options.run, "The folder that `congru train` wrote, such as runs/book")
      ->required();
  similar.add_option("FILE", options.file,
                     "A file with one word or item on each line (default: standard input)");
  add_count(similar, "--top", options.neighbours, 10'000,
            "How many similar words or items to print for each line");
  similar.add_flag("--json", options.json,
                   "Print one JSON object for each line, with the cosine similarities");
  add_examples(similar, {"echo king | congru similar runs/book --top 5"});
}

void add_join(CLI::App& app, JoinOptions& options) {
  CLI::App& join = *app.add_subcommand("join", "Add this machine to a job that was started on another one");
  join.add_option("ADDRESS", options.address,
                  "The job's run folder, or the HOST:PORT of its scheduler (the `congru train` or `congru "
                  "run` process)")
      ->required();
  join.add_option("--name", options.name,
                  "This machine's name in the job's list of hosts (default: its host name)")
      ->type_name("NAME");
  join.add_option("--secret-file", options.secret_file,
                  "A file with the secret that admits machines to the job (default: the variable "
                  "CONGRU_SECRET, or the secret in the run folder)")
      ->type_name("FILE");
  join.add_option_function<Arguments>(kRankWordFlag,
                                      [&options](const Arguments& words) {
                                        for (const std::string& word : words)
                                          options.rank_command.push_back(word.substr(1));
                                      })
      ->group("")
      ->allow_extra_args(false);
  join.add_option(kNameByRankFlag, options.names_by_rank)->group("")->allow_extra_args(false);
  join.add_flag(
      "--leave-on-signal", options.leave_on_signal,
      "On Ctrl-C or SIGTERM, remove only this machine from the job (default: save and end the whole run)");
  add_examples(join, {"congru join runs/book", "congru join 10.0.0.1:7000 --secret-file secret.txt"},
               "To join a `congru run` job, put the program and its arguments last, after --.");
  join.add_option("--wait", options.wait_seconds,
                  "How long to wait for the job's scheduler to start (default: 600)")
      ->type_name("SECONDS")
      ->check([](const std::string& text) {
        return text.find_first_not_of("0123456789.") == std::string::npos
                   ? ""
                   : "write a number of seconds, such as 60";
      });
}

void add_manifest(CLI::App& app, Options& options) {
  CLI::App& manifest = *app.add_subcommand("manifest", "Print the YAML that runs a job on Kubernetes");
  Deployment& deployment = options.deployment;
  manifest
      .add_option("--image", deployment.image,
                  "A container image with congru in its PATH (default: congru:VERSION)")
      ->type_name("IMAGE");
  manifest
      .add_option("--claim", deployment.claim,
                  "A PersistentVolumeClaim for the data and the run folder, which all pods can write to "
                  "(default: congru)")
      ->type_name("NAME");
  manifest
      .add_option("--mount", deployment.mount,
                  "Where the pods mount that volume (default: where this machine has it mounted)")
      ->type_name("DIR");
  manifest
      .add_option("--out", deployment.run_folder,
                  "The run folder, for the model, checkpoints and logs (default: runs/NAME, named after the "
                  "first file)")
      ->type_name("DIR");
  manifest
      .add_option("--secret", deployment.secret,
                  "A Secret whose keys become the pods' variables. If --out is a URL, there is no volume, "
                  "and it must have "
                  "CONGRU_SECRET (default then: congru)")
      ->type_name("NAME");
  manifest
      .add_option("--name", deployment.name,
                  "The name of the Kubernetes objects (default: the run folder's name)")
      ->type_name("NAME");
  const auto add_memory = [&](const std::string& role, std::string& quantity) {
    manifest
        .add_option(
            fmt::format("--{}-memory", role), quantity,
            fmt::format("The memory that each {}'s pod requests, such as 8Gi (default: Congru's estimate)",
                        role))
        ->type_name("SIZE");
  };
  add_memory("worker", deployment.worker_memory);
  add_memory("server", deployment.server_memory);
  add_job(manifest, options);
  manifest.get_option("FILE")->required(false);
  add_examples(manifest,
               {"congru manifest job.toml --workers 4 --servers 2 --image IMAGE | kubectl apply -f -",
                "congru manifest --workers 2 --image IMAGE --out runs/mine -- python train.py"},
               "To run your own program, put it and its arguments last, after --.");
}

}  // namespace

void add_commands(CLI::App& app, Options& options) {
  app.set_version_flag("--version", "congru " + version());
  app.require_subcommand(0, 1);
  add_train(app, options);
  add_plan(app, options);
  add_bench(app, options);
  add_init(app, options);
  add_eval(app, options);
  add_predict(app, options);
  add_serve(app, options);
  add_similar(app, options);
  add_saves_commands(app, options);
  CLI::App& devices =
      *app.add_subcommand("devices", "List this machine's CPUs and GPUs, or find out why no GPU can be used");
  devices.add_flag("--json", options.json, "Print one line of JSON");
  add_examples(devices, {"congru devices"});
  add_join(app, options.join);
  add_manifest(app, options);
  add_run(app, options);
  for (const char* command : {"train", "run", "join"})
    app.get_subcommand(command)->add_option(kDeploymentFlag, options.in_deployment)->group("");
  app.get_subcommand("join")->add_option("--out", options.out)->group("");
  CLI::App& completion =
      *app.add_subcommand("completion", "Print a script that sets up tab completion in bash and zsh");
  add_examples(completion, {"source <(congru completion)"},
               "In zsh, first run: autoload -U bashcompinit && bashcompinit");
  // The name is only for `ps`.
  app.add_subcommand(kTaskCommand)->group("")->add_option("NAME");
  app.footer(
      "To get started, train a model on any text file, let it write, and score it on another text:\n    "
      "congru train book.txt\n    echo \"Once upon a\" | congru predict runs/book\n    congru eval runs/book "
      "other-book.txt\n\nA job is a model, its data and its training settings, which you can keep in a .toml "
      "file.\nRun `congru COMMAND --help` for a command's flags and examples.");
}

}  // namespace congru
