#include <fmt/format.h>

#include <algorithm>

#include "base/console.h"
#include "base/error.h"
#include "base/scan_progress.h"
#include "launch/commands/commands.h"
#include "launch/init/suggestion.h"
#include "models/kind.h"

namespace congru {

int init_command(const Arguments& files, const Settings& overrides) {
  if (const auto file = std::ranges::find_if(files, is_job_file); file != files.end()) {
    throw UsageError("{} is a job file already; give `congru init` the data to train on", *file);
  }
  const Suggestion suggestion = [&] {
    ScanProgress progress;
    return suggest_job(with_data_files(files, overrides), &progress);
  }();
  const Job job = resolve_job(suggestion.settings);
  std::string text = job_text(job, [&](std::string_view key) -> std::optional<std::string> {
    if (const auto reason = suggestion.reasons.find(key); reason != suggestion.reasons.end())
      return reason->second;
    return suggestion.settings.mentions(key) ? std::optional<std::string>("") : std::nullopt;
  });
  text.pop_back();
  print_result(fmt::format("# {}\n# Save this as job.toml, and run: congru train job.toml\n\n{}",
                           suggestion.summary, text));
  return 0;
}

}  // namespace congru
