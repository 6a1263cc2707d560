#include "job/keys.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <numeric>

#include "base/error.h"
#include "job/key_types.h"
#include "job/task_id.h"

namespace congru {
namespace {

using key::changeable, key::choice, key::flag, key::integer, key::number, key::resumable;
using key::kMostSteps, key::kNone, key::kShare;

constexpr Index kWidest = 65536;
constexpr Bounds kNotNegative{0, 1e38};

Key path(std::string_view name, std::string& value, Files files) {
  return {std::string(name),
          [=, &value](const Setting& setting) {
            const auto found = is_none(setting) ? std::vector<std::string>{""} : read_paths(setting, files);
            if (found.size() != 1) refuse(setting, "one file");
            value = found.front();
          },
          [&] { return value.empty() ? kNone : toml_string(value); }, OnResume::kByContent};
}

Key run_folder(std::string_view name, std::string& value, Files files) {
  return {std::string(name),
          [=, &value](const Setting& setting) {
            value = is_none(setting) ? "" : read_run_folder(setting, files);
          },
          [&] { return value.empty() ? kNone : toml_string(value); }, OnResume::kByContent};
}

Key patterns(std::string_view name, std::vector<std::string>& value) {
  return {std::string(name),
          [&](const Setting& setting) {
            value.clear();
            if (is_none(setting)) return;
            for (const Setting& item : items_of(setting)) value.push_back(read_text(item));
          },
          [&] { return key::spell_texts(value); }};
}

Key ordinals(std::string_view name, std::vector<Index>& value) {
  return {std::string(name),
          [&](const Setting& setting) {
            const auto* text = std::get_if<std::string>(&setting.value.content);
            value = text != nullptr && *text == "all" ? std::vector<Index>{} : read_ordinals(setting);
          },
          [&] { return value.empty() ? R"("all")" : fmt::format("[{}]", fmt::join(value, ", ")); }};
}

std::string text_or_number(const Setting& setting) {
  const auto* text = std::get_if<std::string>(&setting.value.content);
  std::string given = text != nullptr ? *text : setting.value.spelling;
  std::erase(given, ' ');
  return given;
}

Range read_ports(const Setting& setting) {
  const std::string text = text_or_number(setting);
  const char* const end = text.data() + text.size();
  Index first = 0;
  const char* next = std::from_chars(text.data(), end, first).ptr;
  Index last = first;
  if (end - next > 1 && (*next == '-' || *next == ':')) next = std::from_chars(next + 1, end, last).ptr;
  if (next != end || first < 1 || last < first || last > 65535)
    refuse(setting, R"(a range of ports, such as "7000-7100")");
  return {first, last - first + 1};
}

Key ports(std::string_view name, Range& value) {
  return {std::string(name),
          [&](const Setting& setting) { value = is_none(setting) ? Range{} : read_ports(setting); },
          [&] { return value.count == 0 ? kNone : fmt::format(R"("{}-{}")", value.first, value.end() - 1); }};
}

Key bytes(std::string_view name, std::optional<Index>& value) {
  return {std::string(name),
          [&](const Setting& setting) {
            value = is_none(setting) ? std::nullopt : std::optional(read_bytes(setting));
          },
          [&] { return value ? fmt::format(R"("{} B")", *value) : kNone; }};
}

// Tasks do not start in the user's folder.
Key folder_on_each_host(std::string_view name, std::string& value) {
  Key key = key::text(name, value);
  key.read = [&value, read = key.read](const Setting& setting) {
    read(setting);
    if (value.find("://") != std::string::npos) refuse(setting, "a folder on each server's own disk");
    if (!value.empty()) value = std::filesystem::absolute(setting.folder / value).lexically_normal();
  };
  return key;
}

Key listen(std::string_view name, Listen& value) {
  return {std::string(name),
          [&](const Setting& setting) {
            const std::string text = text_or_number(setting);
            const auto given =
                is_none(setting) ? Listen{} : split_port(text.starts_with("tcp://") ? text.substr(6) : text);
            if (!given)
              refuse(setting,
                     R"(an address, a port or both, such as "10.0.0.1:7000", "[fd00::1]" or ":7000")");
            value = *given;
          },
          [&] {
            if (value.port != 0) return toml_string(with_port(value.host, value.port));
            return value.host.empty() ? kNone : toml_string(value.host);
          }};
}

std::vector<Key> model_keys(ModelSpec& model, Files files) {
  // The kind decides which other keys there are, so it has been read already.
  std::vector<Key> keys{
      {"model.kind", [](const Setting& /*read first*/) {}, [&] { return toml_string(model.kind); }},
      integer("model.embedding", model.embedding, 1, kWidest),
      integer("model.hidden", model.hidden, 1, kWidest),
      integer("model.layers", model.layers, 1, kMostLayers),
      flag("model.bidirectional", model.bidirectional),
      number("model.dropout", model.dropout, kShare),
      flag("model.tied", model.tied),
      flag("model.sparse", model.sparse),
      choice("model.storage", model.storage, {"fp32", "bf16"}),
      integer("model.samples", model.samples, 0, 1 << 24),
      path("model.init", model.init, files),
      run_folder("model.from", model.from, files),
      path("model.vectors", model.vectors, files),
      patterns("model.frozen", model.frozen)};
  for (OwnKey& own : model.own_keys) keys.push_back(integer(own.name, own.value, own.lowest, own.highest));
  return keys;
}

std::vector<Key> train_keys(TrainSpec& train) {
  return {integer("train.batch", train.batch, 1, 1 << 20),
          integer("train.length", train.length, 1, 65535),
          changeable(integer("train.epochs", train.epochs, 1, 1'000'000)),
          resumable(integer("train.steps", train.steps, 0, kMostSteps)),
          choice("train.optimizer", train.optimizer.kind, {"sgd", "adam", "adagrad", "adadelta"}),
          number("train.rate", train.rate, kNotNegative),
          number("train.momentum", train.optimizer.momentum, kShare),
          number("train.weight_decay", train.optimizer.weight_decay, kNotNegative),
          number("train.decay", train.decay, {0, 1}),
          changeable(integer("train.decay_after", train.decay_after, -1'000'000, 1'000'000)),
          integer("train.warmup", train.warmup, 0, kMostSteps),
          choice("train.keep", train.keep, {"last", "best"}),
          resumable(integer("train.patience", train.patience, 1, 1'000'000)),
          number("train.clip", train.clip, kNotNegative),
          number("train.smoothing", train.smoothing, kShare),
          integer("train.seed", train.seed, 0, kMostSteps),
          integer("train.slices", train.slices, 1, 1 << 20),
          integer("train.staleness", train.staleness, 0, 1024),
          choice("train.precision", train.precision, {"fp32", "tf32", "bf16"}),
          resumable(number("train.checkpoint_seconds", train.checkpoint_seconds, kNotNegative)),
          resumable(integer("train.checkpoint_steps", train.checkpoint_steps, 1, kMostSteps))};
}

std::vector<Key> cluster_keys(ClusterSpec& cluster, Files files) {
  std::vector<Key> keys{
      integer("cluster.workers", cluster.workers, 1, kMostTasks),
      integer("cluster.servers", cluster.servers, 0, kMostTasks),
      choice("cluster.device", cluster.device, {"auto", "cpu", "cuda"}),
      ordinals("cluster.gpus", cluster.gpus), integer("cluster.replicas", cluster.replicas, 1, 64),
      flag("cluster.nvlink", cluster.nvlink), flag("cluster.cuda_graphs", cluster.cuda_graphs),
      flag("cluster.persistent_gru", cluster.persistent_gru),
      integer("cluster.threads", cluster.threads, 1, 1024),
      choice("cluster.wire", cluster.wire, {"fp32", "bf16", "int8"}),
      choice("cluster.weights_wire", cluster.weights_wire, {"fp32", "bf16"}),
      bytes("cluster.table_memory", cluster.tables.memory),
      folder_on_each_host("cluster.spill_folder", cluster.tables.spill_folder),
      choice("cluster.launcher", cluster.launcher, {"local", "ssh", "slurm", "mpi", "manual", "kubernetes"}),
      path("cluster.hostfile", cluster.hostfile, files),
      // Of another host, so it is neither looked for nor made absolute.
      key::text("cluster.program", cluster.program), ports("cluster.ports", cluster.ports),
      listen("cluster.listen", cluster.listen), flag("cluster.encrypt", cluster.encrypt),
      number("cluster.timeout_seconds", cluster.timeout_seconds, {1, 86400}),
      number("cluster.stall_seconds", cluster.stall_seconds, {1, 1e7}),
      number("cluster.start_seconds", cluster.start_seconds, {1, 1e7})};
  std::ranges::transform(keys, keys.begin(), resumable);
  return keys;
}

Index edit_distance(std::string_view a, std::string_view b) {
  std::vector<Index> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    Index diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const Index best = std::min({row[j] + 1, row[j - 1] + 1, diagonal + (letter == b[j - 1] ? 0 : 1)});
      diagonal = std::exchange(row[j], best);
    }
  }
  return row.back();
}

std::string_view without_table(std::string_view key) { return key.substr(key.find('.') + 1); }

// Other frameworks' names for our keys, where the two are too different for a spelling suggestion.
std::string_view translated(std::string_view name) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 11> kUsualNames{
      {{"lr", "rate"},
       {"cpus", "cores"},
       {"ram", "memory"},
       {"rack", "labels"},
       {"seq_len", "length"},
       {"bptt", "length"},
       {"val", "valid"},
       {"dev", "valid"},
       {"vocab_size", "max_vocabulary"},
       {"emb", "embedding"},
       {"embed_dim", "embedding"}}};
  const auto* found = std::ranges::find(kUsualNames, name, [](const auto& pair) { return pair.first; });
  return found == kUsualNames.end() ? name : found->second;
}

}  // namespace

std::vector<Key> keys_of(Job& job, Files files) {
  std::vector<Key> keys;
  for (const auto& table : {data_keys(job.data, files), model_keys(job.model, files), train_keys(job.train),
                            cluster_keys(job.cluster, files)}) {
    keys.insert(keys.end(), table.begin(), table.end());
  }
  return keys;
}

const Key& key_for(const Setting& setting, const std::vector<Key>& keys) {
  const auto found = std::ranges::find(keys, setting.key, &Key::name);
  if (found != keys.end()) return *found;
  std::vector<std::string> names;
  names.reserve(keys.size());
  for (const Key& key : keys) names.emplace_back(key.name);
  refuse_unknown(setting, names);
}

void refuse_unknown(const Setting& setting, const std::vector<std::string>& known) {
  const std::string given = ascii_lowercase(setting.key.substr(0, 100));
  const std::string_view name = translated(without_table(given));
  // A key in the wrong table, or a longer name such as "hidden_size", still counts as a near match.
  const auto distance = [&](const std::string& key) {
    const std::string_view own = without_table(key);
    const Index near =
        std::min<Index>(edit_distance(name, own), name.find(own) == std::string_view::npos ? 100 : 2);
    return std::pair(near, edit_distance(given, key));
  };
  const std::string& nearest = *std::ranges::min_element(known, {}, distance);
  throw UsageError("{}: there is no key {}; did you mean {}?", setting.origin, setting.key, nearest);
}

}  // namespace congru
