#include "job/earlier_run.h"

#include <algorithm>

#include "base/error.h"
#include "job/job_file.h"
#include "job/keys.h"
#include "job/run_files.h"

namespace congru {
namespace {

constexpr std::array<std::string_view, 9> kFixed{"model.kind",   "model.embedding",     "model.hidden",
                                                 "model.layers", "model.bidirectional", "model.tied",
                                                 "data.tokens",  "data.lowercase",      "data.normalize"};
// New files may be saved otherwise than the old ones were.
constexpr std::array<std::string_view, 5> kOpen{"data.encoding", "data.header", "data.columns",
                                                "data.date_order", "data.bleu"};

Job job_of_run(const std::string& folder) {
  return resolve_job(saved_model_settings(RunFiles(folder).job()), Files::kMayBeGone);
}

}  // namespace

Settings with_inherited(const Settings& settings) {
  const Setting* from = settings.find("model.from");
  if (from == nullptr || is_none(*from)) return settings;
  const std::string folder = read_run_folder(*from, Files::kMustExist);
  Job earlier = job_of_run(folder);
  Settings all = settings;
  // Numbers that fit a table without a header say nothing of one that has a header.
  if (const Setting* header = settings.find("data.header");
      header != nullptr && read_flag(*header) != earlier.data.header)
    earlier.data.columns.clear();
  Settings inherited;
  for (const Key& key : keys_of(earlier)) {
    if (std::ranges::count(kFixed, key.name) + std::ranges::count(kOpen, key.name) > 0)
      inherited.add_override(fmt::format("{}={}", key.name, key.spell()), RunFiles(folder).job());
  }
  all.add_below(inherited);
  return all;
}

void check_inherited(Job job, const Settings& settings) {
  Job earlier = job_of_run(job.model.from);
  const std::vector<Key> earlier_keys = keys_of(earlier);
  const std::vector<Key> keys = keys_of(job);
  for (std::size_t at = 0; at < keys.size(); ++at) {
    if (std::ranges::count(kFixed, keys[at].name) == 0 || keys[at].spell() == earlier_keys[at].spell())
      continue;
    throw UsageError(
        "{0}: {1} is {2}, but the model in {3} has {4}; leave {1} out, or train without model.from",
        settings.find(keys[at].name)->origin, keys[at].name, keys[at].spell(), job.model.from,
        earlier_keys[at].spell());
  }
}

}  // namespace congru
