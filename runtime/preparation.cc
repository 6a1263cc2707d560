#include "runtime/preparation.h"

#include <cmath>

#include "base/error.h"
#include "data/scan_record.h"
#include "job/job_file.h"
#include "models/kind.h"
#include "runtime/plans.h"
#include "runtime/starting_model.h"
#include "scheduler/training/schedule.h"

namespace congru {
namespace {

std::string fingerprint_of(const Corpus& corpus, const Path& starting_weights) {
  if (starting_weights.empty()) return corpus.fingerprint;
  return Checksum().add(corpus.fingerprint).add(File::open(starting_weights)).digest();
}

[[noreturn]] void refuse_other_data(const RunRecord& earlier, const RunFolder& folder) {
  throw UsageError(
      "the data or the starting model differs from what the run in {0} began with; to resume, restore the "
      "files that {1} names. To train on the new files, choose another --out, and add --from {0} if you want "
      "to start from that run's model{2}",
      folder.root().string(), folder.job().string(),
      earlier.format < kRunFormat ? ". If the files are the same, an earlier Congru has misread them" : "");
}

// As happens when train.epochs is raised in a job file that names the epoch from which the rate falls.
void refuse_epochs_without_a_rate(const TrainSpec& train, const Settings& settings) {
  constexpr double kLeastShare = 0.01;
  const Index middle = train.epochs / 2;
  if (train.steps || train.patience || train.decay_after < 0 ||
      std::pow(train.decay, middle - train.decay_after) >= kLeastShare)
    return;
  throw UsageError(
      "{}: the rate falls in each epoch after epoch {}, so most of the {} would learn nothing; add --set "
      "train.decay_after=-3, which lowers it only in the last three",
      settings.find("train.decay")->origin, train.decay_after, counted(train.epochs, "epoch"));
}

std::string hardware_of(const Job& job, const Plan& plan) {
  const Host& host = plan.hosts[plan.tasks[0].host];
  const std::string cpu =
      fmt::format("a CPU with {}", plan.backend == Backend::kCpu && job.train.precision == Precision::kBf16
                                       ? host.cpu_bfloat16
                                       : host.instruction_set);
  const std::string wire = std::string(job.cluster.wire == Wire::kBf16 ? " and a bf16 wire" : "") +
                           (job.cluster.wire == Wire::kInt8 ? " and an int8 wire" : "") +
                           (job.cluster.weights_wire == Wire::kBf16 ? " and bf16 weights" : "");
  const std::string each = plan.replicas == 1 ? "" : fmt::format("{} replicas on ", plan.replicas);
  if (plan.backend == Backend::kCpu) return each + cpu + wire;
  return each + host.gpus[plan.tasks[0].gpus[0]].name +
         (job.cluster.persistent_gru ? "" : " without the persistent GRU kernel") +
         (job.cluster.servers == 0 ? "" : " with servers on " + cpu) + wire;
}

void describe(const RunSpec& run, const Corpus& corpus, const StartingModel& start, Console& console) {
  std::string data = counted(corpus[Split::kTrain].size, corpus.unit) + " to train on";
  for (const Split split : {Split::kValid, Split::kTest}) {
    if (corpus[split].size > 0)
      data += fmt::format(", {} {}", with_separators(corpus[split].size), name_of(split));
  }
  const Sizes sizes = corpus.lexicon.sizes();
  console.say(fmt::format(
      "data:    {}; a vocabulary of {}{}", data, with_separators(sizes.inputs),
      corpus.lexicon.own_classes ? fmt::format(" in and {} out", with_separators(sizes.classes)) : ""));
  for (const std::string& note : corpus.remarks.notes) console.say("         " + note);
  const ModelSpec& model = run.job.model;
  console.say(fmt::format("model:   {} of {}; {}", counted(model.layers, "GRU layer"),
                          counted(model.hidden, "unit"),
                          counted(run.model_info.trained_weights(), "weight")));
  if (const std::string summary = start.summary(); !summary.empty()) console.say("         " + summary);
  std::vector<std::string> frozen;
  for (const ParameterSpec& spec : run.model_info.parameters) {
    if (spec.frozen) frozen.push_back(spec.name);
  }
  if (!frozen.empty()) console.say("         frozen, and not counted: " + listed(frozen));

  const ClusterSpec& cluster = run.job.cluster;
  std::vector<std::string> devices;
  for (const PlacedTask& worker :
       std::span(run.plan.tasks).first(run.plan.backend == Backend::kCpu ? 1 : cluster.workers)) {
    devices.push_back(devices_of(run.plan, worker));
  }
  console.say(cluster.servers == 0 && cluster.launcher == Launcher::kLocal
                  ? "cluster: one process, on " + listed(devices)
                  : fmt::format("cluster: {} and {}, on {}", counted(cluster.servers, "server"),
                                counted(cluster.workers, "worker"), listed(devices)));
  if (cluster.launcher != Launcher::kLocal) {
    std::vector<std::string> names;
    for (const Host& host : run.plan.hosts) names.push_back(host.name);
    console.say("hosts:   " + listed(names));
  }
  for (const std::string& note : run.plan.notes) console.say("         " + note);

  for (const std::string& warning : corpus.remarks.warnings) console.warn(warning);
  if (!frozen.empty() && start.source().empty() && model.vectors.empty())
    console.warn(
        "model.frozen keeps random weights, since there is no model.from, model.init or model.vectors");
  if (run.job.data.holdout > 0 && !run.job.data.valid.empty())
    console.warn("data.holdout has no effect, since there is a data.valid");
  if (cluster.workers > run.job.train.slices) {
    console.warn(fmt::format("train.slices is {}, so only that many of the {} workers train at a time",
                             run.job.train.slices, cluster.workers));
  }
  if (run.job.train.optimizer.momentum != 0 && run.job.train.optimizer.kind != OptimizerKind::kSgd) {
    console.warn("train.momentum has no effect, since train.optimizer is not \"sgd\"");
  }
}

}  // namespace

void pass_on(const Remarks& remarks, Console& console) {
  for (const std::string& note : remarks.notes) console.say(note);
  for (const std::string& warning : remarks.warnings) console.warn(warning);
}

PreparedRun prepare_run(Job job, const Settings& settings, const Placer& place_job, const RunFolder& folder,
                        FolderLock& folder_lock, std::unique_ptr<ScanProgress> progress, Console& console) {
  const std::optional<RunRecord> earlier = folder.read_record();  // Again, now that the folder is locked.
  const Job began_with = earlier ? resolve_job(earlier->settings(), Files::kMayBeGone) : Job{};
  earlier ? check_resumable(began_with, job, settings, folder.root()) : folder.check_vacant();
  if (job.train.epochs > began_with.train.epochs) refuse_epochs_without_a_rate(job.train, settings);

  const std::shared_ptr<const Kind> kind = kind_of(job);
  const std::string stamp = stamp_of_files(job);
  std::optional<Corpus> recorded = earlier ? recorded_scan(job, stamp, folder) : std::nullopt;
  if (recorded) folder_lock.keep_tokens();
  const Corpus corpus = recorded ? std::move(*recorded) : [&] {
    Job scanned = job;
    scanned.data.progress = progress.get();
    if (earlier) scanned.data.subword_folder = folder.root();
    Corpus found = kind->scan(scanned, folder_lock.new_tokens());
    record_scan(found, stamp, folder_lock.new_tokens());
    return found;
  }();
  progress.reset();
  const ModelInfo model_info = kind->model_info(job, corpus);
  const StartingModel start(job, corpus, model_info);
  const std::string fingerprint = fingerprint_of(corpus, start.source());
  if (earlier && earlier->fingerprint != fingerprint) refuse_other_data(*earlier, folder);

  Plan plan = place_job(job, model_info);
  const RunRecord record{job_text(job), fingerprint, hardware_of(job, plan)};

  using std::filesystem::absolute;
  RunSpec run{job,
              model_info,
              std::move(plan),
              absolute(folder.tokens()),
              folder.model(),
              Checkpoints(absolute(folder.checkpoints()), record.job, record.fingerprint,
                          schema_of(model_info, job.train.optimizer))};
  run.quality = [kind, job](const Score& score) { return kind->quality(job, score); };
  run.resumed = run.checkpoints.newest_to_resume([&](const std::string& warning) { console.warn(warning); },
                                                 check_before_load(run.job.cluster));
  if (run.resumed) run.checkpoints.best_of(*run.resumed);  // Finds damage now, and not when the run ends.
  for (const Host& host : run.plan.hosts)
    check_open_files(job, host, run.resumed ? std::ssize(run.resumed->shards) : 0);
  if (const Index last = Schedule(job.train, run.model_info).last_step();
      run.resumed && run.resumed->step > last) {
    throw UsageError(
        "the run in {} has done {}, but this job ends at step {}; raise {}, or choose another --out",
        folder.root().string(), counted(run.resumed->step, "step"), last,
        job.train.steps ? "train.steps, which overrides train.epochs" : "train.epochs");
  }

  // The tasks know only one file of starting weights.
  run.job.model.init = start.source();
  if (start.must_be_written()) {
    constexpr const char* kName = "start.safetensors";
    start.write(folder_lock.new_tokens(), folder_lock.new_tokens() / kName);
    run.job.model.init = run.token_folder / kName;
  }
  folder.write_record(record);
  folder_lock.commit();
  write_atomically(folder.job(), record.job);
  corpus.lexicon.save(folder);
  std::filesystem::create_directories(folder.logs());
  console.copy_to(folder.logs() / "scheduler.log");
  describe(run, corpus, start, console);
  if (const Setting* epochs = settings.find("train.epochs");
      job.train.steps && epochs != nullptr && epochs->origin.starts_with("--set")) {
    console.warn("train.epochs has no effect, since train.steps is set; add --set train.steps=none");
  }
  if (run.resumed && earlier && !earlier->hardware.empty() && earlier->hardware != record.hardware) {
    console.warn(
        fmt::format("the run moves from {} to {}, which rounds differently, so the results may differ "
                    "slightly from those of an uninterrupted run",
                    earlier->hardware, record.hardware));
  }
  return {std::move(run), ScoreFormatter(job, corpus.lexicon)};
}

}  // namespace congru
