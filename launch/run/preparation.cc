#include "launch/run/preparation.h"

#include "launch/job/job_file.h"
#include "ops/error.h"
#include "server/starting_weights.h"
#include "worker/models/language.h"

namespace congru {
namespace {

void continue_from(const RunRecord& record, Job& job, const Settings& settings, const RunFolder& folder) {
  const Job earlier = resolve_job(record.settings(), Files::kMayBeGone);
  if (!settings.has("train.slices")) job.train.slices = earlier.train.slices;
  check_resumable(earlier, job, settings, folder.root());
}

std::string fingerprint_of(const Job& job, const Corpus& corpus) {
  if (job.model.init.empty()) return corpus.fingerprint;
  return Checksum().add(corpus.fingerprint).add(File::open(job.model.init)).digest();
}

std::string hardware_of(const Job& job, const DevicePlan& devices) {
  const std::string cpu = fmt::format("a CPU with {}", find_cpu().instruction_set);
  if (devices.gpus.empty()) return cpu;
  return devices.gpus.front().name + (job.cluster.servers == 0 ? "" : " with servers on " + cpu);
}

void describe(const RunSpec& run, const Corpus& corpus, Console& console) {
  std::string data = counted(corpus.tokens_in(Split::kTrain), "token") + " to train on";
  for (const Split split : {Split::kValid, Split::kTest}) {
    if (corpus.tokens_in(split) > 0) {
      data += fmt::format(", {} {}", with_separators(corpus.tokens_in(split)), name_of(split));
    }
  }
  console.say(
      fmt::format("data:    {}; a vocabulary of {}", data, with_separators(corpus.vocabulary.size())));
  const ModelSpec& model = run.job.model;
  console.say(fmt::format("model:   {} of {}; {}", counted(model.layers, "GRU layer"),
                          counted(model.hidden, "unit"), counted(run.blueprint.trained_weights(), "weight")));

  const ClusterSpec& cluster = run.job.cluster;
  std::string devices = fmt::format("the CPU with {}", counted(run.devices.threads, "thread"));
  for (const Gpu& gpu : run.devices.gpus) {
    devices = fmt::format("{}cuda:{} ({})", &gpu == run.devices.gpus.data() ? "" : devices + ", ",
                          gpu.ordinal, gpu.name);
  }
  console.say(cluster.servers == 0
                  ? "cluster: one process, on " + devices
                  : fmt::format("cluster: {} and {}, on {}", counted(cluster.servers, "server"),
                                counted(cluster.workers, "worker"), devices));
  if (!run.devices.reason.empty()) console.say("         no GPU is used, because " + run.devices.reason);

  if (cluster.workers > run.job.train.slices) {
    console.warn(fmt::format("train.slices is {}, so only that many of the {} workers train at a time",
                             run.job.train.slices, cluster.workers));
  }
  if (run.job.train.optimizer.momentum != 0 && run.job.train.optimizer.kind != OptimizerKind::kSgd) {
    console.warn("train.momentum has no effect, since train.optimizer is not \"sgd\"");
  }
}

}  // namespace

RunSpec prepare_run(Job job, const Settings& settings, DevicePlan devices, const RunFolder& folder,
                    FolderClaim& claim, Console& console) {
  const std::optional<RunRecord> earlier = folder.read_record();
  earlier ? continue_from(*earlier, job, settings, folder) : folder.check_vacant();
  job.cluster.threads = devices.threads;

  console.show_status("reading the data");
  const Corpus corpus = scan_corpus(job.data, claim.new_tokens());
  Blueprint blueprint = language_blueprint(job, corpus);
  if (!job.model.init.empty()) check_model_file(blueprint, job.model.init);
  const RunRecord record{job_text(job), fingerprint_of(job, corpus), hardware_of(job, devices)};
  if (earlier && earlier->fingerprint != record.fingerprint) {
    throw UsageError(
        "the data or model.init differs from what the run in {} began with; restore the files that {} names, "
        "or "
        "choose another --out",
        folder.root().string(), folder.job().string());
  }
  check_weights_fit(job, blueprint, find_cpu());

  using std::filesystem::absolute;
  RunSpec run{job,
              std::move(blueprint),
              std::move(devices),
              absolute(folder.tokens()),
              folder.model(),
              {absolute(folder.checkpoints()), record.job, record.fingerprint}};
  run.resumed = run.checkpoints.newest([&](const std::string& warning) { console.warn(warning); });
  if (const Index last = Timetable(job.train, run.blueprint).last_step();
      run.resumed && run.resumed->step > last) {
    throw UsageError(
        "the run in {} has done {}, but this job ends at step {}; raise train.epochs or train.steps, or "
        "choose "
        "another --out",
        folder.root().string(), counted(run.resumed->step, "step"), last);
  }

  folder.write_record(record);
  claim.commit();
  write_atomically(folder.job(), record.job);
  write_atomically(folder.vocabulary(), corpus.vocabulary.to_json());
  std::filesystem::create_directories(folder.logs());
  console.copy_to(folder.logs() / "scheduler.log");
  describe(run, corpus, console);
  if (run.resumed && earlier && !earlier->hardware.empty() && earlier->hardware != record.hardware) {
    console.warn(fmt::format("the run moves from {} to {}, which rounds differently", earlier->hardware,
                             record.hardware));
  }
  return run;
}

}  // namespace congru
