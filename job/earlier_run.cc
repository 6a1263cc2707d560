#include "job/earlier_run.h"

#include <algorithm>

#include "base/error.h"
#include "base/text_reader.h"
#include "job/job_file.h"
#include "job/keys.h"
#include "job/run_files.h"

namespace congru {
namespace {

constexpr std::array<std::string_view, 10> kFixed{
    "model.kind", "model.embedding", "model.hidden",   "model.layers",   "model.bidirectional",
    "model.tied", "data.tokens",     "data.lowercase", "data.normalize", "data.spaces"};
// New files may be saved otherwise than the old ones were.
constexpr std::array<std::string_view, 6> kOpen{"data.encoding",   "data.header",      "data.columns",
                                                "data.date_order", "data.time_format", "data.bleu"};

// A kind's own keys shape its model.
bool is_fixed(const Key& key, const Job& job) {
  return std::ranges::count(kFixed, key.name) +
             std::ranges::count(job.model.own_keys, key.name, &OwnKey::name) >
         0;
}

Job job_of_run(Kinds kinds, const std::string& folder) {
  return resolve_job(kinds, saved_model_settings(RunFiles(folder).job()), Files::kMayBeGone);
}

}  // namespace

Settings with_inherited(Kinds kinds, const Settings& settings) {
  const Setting* from = settings.find("model.from");
  if (from == nullptr || is_none(*from)) return settings;
  const std::string folder = read_run_folder(*from, Files::kMustExist);
  Job earlier = job_of_run(kinds, folder);
  Settings all = settings;
  // Numbers that fit a table without a header say nothing of one that has a header.
  if (const Setting* header = settings.find("data.header");
      header != nullptr && read_flag(*header) != earlier.data.header)
    earlier.data.columns.clear();
  // Another kind has other keys, which would hide the real mistake.
  if (const Setting* kind = settings.find("model.kind");
      kind != nullptr && kind_in(settings, kinds).name != earlier.model.kind) {
    throw UsageError(
        R"({}: model.kind is "{}", but the model in {} has "{}"; leave model.kind out, or train without model.from)",
        kind->origin, kind_in(settings, kinds).name, folder, earlier.model.kind);
  }
  if (const Setting* train = settings.find("data.train");
      train != nullptr && !std::holds_alternative<std::vector<Setting>>(train->value.content))
    earlier.data.encoding = encoding_of(read_paths(*train, Files::kMustExist).front(), earlier.data.encoding);
  Settings inherited;
  for (const Key& key : keys_of(earlier)) {
    if (is_fixed(key, earlier) || std::ranges::count(kOpen, key.name) > 0)
      inherited.add_override(fmt::format("{}={}", key.name, key.spell()), RunFiles(folder).job());
  }
  all.add_below(inherited);
  return all;
}

void check_inherited(Kinds kinds, Job job, const Settings& settings) {
  Job earlier = job_of_run(kinds, job.model.from);
  const std::vector<Key> earlier_keys = keys_of(earlier);
  const std::vector<Key> keys = keys_of(job);
  for (std::size_t at = 0; at < keys.size(); ++at) {
    if (!is_fixed(keys[at], job) || keys[at].spell() == earlier_keys[at].spell()) continue;
    throw UsageError(
        "{0}: {1} is {2}, but the model in {3} has {4}; leave {1} out, or train without model.from",
        settings.find(keys[at].name)->origin, keys[at].name, keys[at].spell(), job.model.from,
        earlier_keys[at].spell());
  }
}

}  // namespace congru
