#include "base/temporary_folder.h"
#include "job/job_file.h"
#include "ops/devices.h"
#include "saves/checkpoints.h"
#include "scheduler/training/export.h"
#include "server/shard.h"
#include "tests/fuzz/framing.h"
#include "tests/fuzz/small_store.h"
#include "tests/support/mailbag.h"

// Writes sound inputs for the fuzzers to start from, into the folder that it is given.

namespace congru::test {
namespace {

void put(const Path& folder, const std::string& bytes) {
  std::filesystem::create_directories(folder);
  File::create(folder / Checksum().add(bytes).digest()).write(bytes);
}

void seed_messages(const Path& folder) {
  const auto from = [](TaskId task, const Message& message) {
    return spelt(encode({.from = {task, 1}, .message = message}));
  };
  const TaskId agent{RoleKind::kAgent, 1};
  std::string step;
  for (const Index slice : {0, 1}) {
    step += from(worker_id(0), Pull{1, 1, true, {{1, {1}}}}) +
            from(worker_id(0), Push{1, slice, {PieceValues{0, payload_of({1, 2})}}}) +
            from(worker_id(0), Push{1, slice, {RowValues{{1, {0}}, payload_of({3})}}}) +
            from(worker_id(0), Computed{{Split::kTrain, 1, slice}, {1, 1}});
  }
  put(folder, step + from(server_id(0), Summed{1, {{1, 2, 3}}}) + from(kScheduler, Apply{1, 0.1, 1}));
  put(folder, from(server_id(0), Weights{1, {{0, payload_of({1, 2})}}}));
  put(folder, from(agent, Join{"b"}) +
                  from(agent, Offer{{.cores = 2, .gpus = {{0}, {1}}, .nvlink = {{0, 1}}}}) +
                  from({RoleKind::kAgent, 0}, Leave{}));
  for (const Message& message : std::vector<Message>{small_start(), Welcome{}, Assignment{},
                                                     Unreachable{{server_id(0), 2}}, Saved{}, Compute{}})
    put(folder, from(worker_id(0), message));
  put(folder, from(agent, Exited{{server_id(0), 2}}));
}

void seed_files(const Path& corpus) {
  const TemporaryFolder folder;
  const Start start = small_start();
  const Layout layout(start.model_info);
  const auto cpu = open_cpu(1);
  Shard shard(*cpu, layout, layout.every_piece(), {{OptimizerKind::kAdagrad}});
  const Checkpoints checkpoints(folder.path(), "job", "data",
                                schema_of(start.model_info, {OptimizerKind::kAdagrad}));
  Checkpoint checkpoint{.step = 1, .evaluations = {{Split::kValid, {1, 1}}}};
  checkpoints.begin(checkpoint, 1);
  const Path file = checkpoints.files(checkpoint)[0][0];
  const std::shared_ptr<Snapshot> snapshot = shard.snapshot(file, 0);
  while (snapshot->write_next()) {
  }
  checkpoint.shards[0][0].checksum = snapshot->saved()->checksum;
  checkpoint.digests = snapshot->saved()->digests;
  checkpoints.finish(checkpoint);
  put(corpus / "checkpoint",
      read_file(file.parent_path() / "manifest.json").append(kMark).append("+") + read_file(file));
  export_model(start.model_info, checkpoints, checkpoint, 1, folder.path() / "model");
  put(corpus / "safetensors", read_file(folder.path() / "model"));

  Job job{.data = {.train = {"a", "b"}},
          .cluster = {.workers = 2, .servers = 1, .ports = {7000, 9}, .listen = {"::1", 7}}};
  job.hosts = {{"a", "b", 2, 1 << 30, {{0, "", 1 << 30, 90}, {1}}, {{0, 1}}, {{"rack", "r"}}}};
  job.rules = {{"", {"worker/*"}, Togetherness::kApart, "rack", {"a"}, {{"rack", "r"}}, true}};
  put(corpus / "job", job_text(job));
}

}  // namespace
}  // namespace congru::test

int main(int argc, char** argv) try {
  const congru::Path corpus = argc > 1 ? argv[1] : ".";
  congru::test::seed_messages(corpus / "message");
  congru::test::seed_files(corpus);
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
