#include "saves/export.h"

#include "base/console.h"
#include "launch/commands/commands.h"
#include "runtime/prediction/trained_model.h"
#include "saves/saved_folder.h"

namespace congru {

int export_command(const Path& folder, const Path& out, const std::string& dtype) {
  if (is_url(out)) throw UsageError("OUT must be a file of this host; export there, and then upload it");
  if (std::filesystem::is_directory(out) || !out.has_filename())
    throw UsageError("{} is a folder; name a file, such as {}", out.string(),
                     (out / "weights.safetensors").string());
  if (!is_url(folder) && RunFolder(folder).owns(out) && has_appeared(RunFolder(folder).job()))
    throw UsageError("{} belongs to the run; name another file", out.string());
  Console console;
  const SavedStep::Options options = options_for_saves(folder, true);
  const SavedFolder saved(folder, options, [&](const std::string& warning) { console.warn(warning); });
  std::shared_ptr<const SavedStep> step = saved.current();
  // A built-in run's model is that of its best checkpoint.
  if (const Checkpoint best = saved.checkpoints().best_of(step->checkpoint(), Check::kManifestOnly);
      best.step != step->checkpoint().step)
    step = std::make_shared<SavedStep>(saved.checkpoints(), best, options);
  const std::string digest = digest_of(step->checkpoint().digests);
  export_weights(*step, step->names(),
                 dtype == "bf16"   ? ExportType::kBf16
                 : dtype == "int8" ? ExportType::kInt8
                                   : ExportType::kFp32,
                 {{kStepMetadata, std::to_string(step->facts().step)}, {"digest", digest}}, out);
  console.say(fmt::format("wrote {}, with the weights of step {} (digest {}) in {}", out.string(),
                          step->facts().step, digest,
                          in_units(static_cast<Index>(std::filesystem::file_size(out)))));
  return 0;
}

}  // namespace congru
