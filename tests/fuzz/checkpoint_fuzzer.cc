#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/temporary_folder.h"
#include "ops/devices.h"
#include "saves/checkpoints.h"
#include "scheduler/training/export.h"
#include "server/shard_files.h"
#include "tests/fuzz/framing.h"
#include "tests/fuzz/small_store.h"

// The input is a manifest and a shard's file. The manifest's checksums are put right, as a forger would.

namespace congru::test {
namespace {

std::string with_checksums(const std::string& text, const Path& shard) {
  auto manifest = nlohmann::json::parse(text, nullptr, false);
  if (!manifest.is_object()) return text;
  const nlohmann::json file{
      {"step", 1}, {"name", "shard"}, {"checksum", ShardReader(shard).checksum()}, {"bytes", 0}};
  manifest["shards"] = nlohmann::json::array({nlohmann::json::array({file})});
  manifest.erase("checksum");
  manifest["checksum"] = Checksum().add(manifest.dump()).digest();
  return manifest.dump();
}

void read_checkpoint(std::string_view input) {
  const Frames files = take_frames(input);
  const auto shard_bytes = files.payloads.empty() ? std::span<const std::byte>{} : files.payloads[0].bytes;
  const TemporaryFolder folder;
  const Path step = folder.path() / "step-00000001";
  std::filesystem::create_directory(step);
  File::create(step / "shard").write(shard_bytes);
  File::create(step / "manifest.json").write(with_checksums(files.fields, step / "shard"));

  const Checkpoints checkpoints(folder.path(), "job", "data");
  const std::optional<Checkpoint> found = checkpoints.newest([](const std::string& /*warning*/) {});
  if (!found) return;
  const Start start = small_start();
  const Layout layout(start.model_info);
  const auto cpu = open_cpu(1);
  Shard shard(*cpu, layout, layout.every_piece(), {{OptimizerKind::kAdagrad}});
  load_shard(shard, checkpoints.files(*found));
  export_model(start.model_info, checkpoints, *found, found->step, folder.path() / "model");
}

}  // namespace
}  // namespace congru::test

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  try {
    congru::test::read_checkpoint({data, size});
  } catch (const congru::Error&) {
    // A refusal is the right answer to most inputs.
  }
  return 0;
}
