#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "job/data_form.h"
#include "job/doubts.h"
#include "job/hosts.h"
#include "job/listen.h"
#include "ops/optimizer.h"

// A resolved job. docs/jobs.md explains each key. A kind of model chooses many of them to suit the data, and
// the values here are the defaults of the rest.

namespace congru {

class ScanProgress;

enum class TokenKind : std::uint8_t { kWord, kChar, kPunctuation, kSubword };
enum class Normalization : std::uint8_t { kNone, kNfc, kNfkc };
enum class BleuTokens : std::uint8_t { kAuto, kNone, k13a, kZh, kChar };  // sacreBLEU's tokenizers.
enum class HoldoutRows : std::uint8_t { kLast, kSpread };
enum class DateOrder : std::uint8_t { kAuto, kDayFirst, kMonthFirst, kYearFirst };
enum class Ties : std::uint8_t { kAuto, kRows, kReversed };
enum class History : std::uint8_t { kAll, kLast };
enum class Spaces : std::uint8_t { kKeep, kCollapse };
enum class Keep : std::uint8_t { kLast, kBest };
enum class DeviceChoice : std::uint8_t { kAuto, kCpu, kCuda };
enum class Wire : std::uint8_t { kFp32, kBf16, kInt8 };
enum class TableStorage : std::uint8_t { kFp32, kBf16 };
enum class Launcher : std::uint8_t { kLocal, kSsh, kSlurm, kMpi, kManual, kKubernetes };

// <unk>, <eos>, the 256 bytes, the mark of a word's start, and one character.
constexpr Index kFewestSubwords = 260;

// A name in a table's header, or a number from 1.
using Column = std::variant<std::string, Index>;
// By what they hold, such as "label". Some may have several.
using Columns = std::map<std::string, std::vector<Column>, std::less<>>;

struct DataSpec {
  std::vector<std::string> train;
  std::vector<std::string> valid;
  std::vector<std::string> test;
  double holdout = 0;
  TokenKind tokens = TokenKind::kWord;
  bool lowercase = false;
  std::string encoding = "utf-8";
  Index min_count = 1;
  std::optional<Index> max_vocabulary;
  std::optional<TokenKind> own_target_tokens;  // Of pairs, if they differ from the source's.
  Normalization normalize = Normalization::kNone;
  bool turkish = false;  // Lowercasing turns I into a dotless i.
  BleuTokens bleu = BleuTokens::kAuto;

  // These do not travel with the job.
  std::vector<std::string> train_targets;  // For pairs, one for each file of `train`; none for tables.
  std::vector<std::string> valid_targets;
  std::vector<std::string> test_targets;
  Columns columns;
  bool header = true;
  DateOrder date_order = DateOrder::kAuto;
  std::string time_format;
  Ties ties = Ties::kAuto;
  History history = History::kAll;
  Spaces spaces = Spaces::kKeep;
  HoldoutRows holdout_rows = HoldoutRows::kSpread;
  Accepted accepted;
  Index replay = 0;
  std::string subword_folder;  // No key: the folder of a run that resumes, with the subwords that it learnt.
  DataForm form;               // No key: the kind's.
  ScanProgress* progress = nullptr;  // No key: where readers say how far they are.

  TokenKind target_tokens() const { return own_target_tokens.value_or(tokens); }
  std::vector<std::string> all_files() const {
    std::vector<std::string> all;
    for (const auto* files : {&train, &train_targets, &valid, &valid_targets, &test, &test_targets})
      all.insert(all.end(), files->begin(), files->end());
    return all;
  }
};

constexpr Index kMostLayers = 64;

// A key under [model] that only one kind has.
struct OwnKey {
  std::string name;
  Index value = 0;
  Index lowest = 1;  // The bounds do not travel with the job.
  Index highest = 65536;
};

struct ModelSpec {
  std::string kind;  // Empty for the first in the list of kinds.
  Index embedding = 256;
  Index hidden = 256;
  Index layers = 1;
  bool bidirectional = false;
  double dropout = 0;
  bool tied = false;
  bool sparse = true;
  Index samples = 0;
  std::string init;
  std::vector<OwnKey> own_keys;

  // These do not travel with the job.
  std::string from;
  std::string vectors;
  std::vector<std::string> frozen;
  TableStorage storage = TableStorage::kFp32;

  // The value of one of `own_keys`.
  Index own(std::string_view key) const;
};

struct TrainSpec {
  Index batch = 32;
  Index length = 35;
  Index epochs = 1;
  std::optional<Index> steps;
  Optimizer optimizer;
  double rate = 0.001;
  double decay = 1;
  Index decay_after = 1;  // If it is negative, it counts from the last epoch.
  Index warmup = 0;
  double clip = 0;
  Index seed = 1;
  Index slices = 1;
  Index staleness = 0;
  Precision precision = Precision::kFp32;
  double checkpoint_seconds = 300;
  std::optional<Index> checkpoint_steps;
  double smoothing = 0;
  // For the scheduler only.
  Keep keep = Keep::kLast;
  std::optional<Index> patience;
};

// For the tables of each server.
struct TableLimits {
  std::optional<Index> memory;
  std::string spill_folder;

  // With a spill folder, the rest is left for the rows in use.
  Index memory_for_indexes() const { return memory.value_or(0) / 8 * 7; }
};

struct ClusterSpec {
  Index workers = 1;
  Index servers = 0;
  std::vector<Index> gpus;  // Empty means all.
  std::optional<Index> replicas;
  DeviceChoice device = DeviceChoice::kAuto;
  bool nvlink = false;
  bool cuda_graphs = true;
  bool persistent_gru = true;
  std::optional<Index> threads;
  double timeout_seconds = 10;
  double stall_seconds = 600;
  Wire wire = Wire::kFp32;
  Wire weights_wire = Wire::kFp32;
  TableLimits tables;

  // These do not travel with the job.
  Launcher launcher = Launcher::kLocal;
  bool encrypt = true;
  std::string hostfile;
  std::string program;
  Range ports;  // None means any free ones.
  Listen listen;
  double start_seconds = 60;
  std::vector<std::string> rank_command;  // The user's own program, if that is what the workers are.

  // Without servers, the one worker holds the one shard.
  Index shards() const { return servers == 0 ? 1 : servers; }
};

// What the flags of `congru eval` ask for. These are no keys, and do not travel.
struct EvalSpec {
  std::vector<Index> at;  // More cutoffs for scores of a ranking.
  bool exclude_seen = false;
  bool last = false;            // Only the last item of each session is scored.
  std::optional<Index> length;  // The most tokens of a translation.
};

struct Job {
  DataSpec data;
  ModelSpec model;
  TrainSpec train;
  ClusterSpec cluster;
  EvalSpec eval;
  // For the planner only. They do not travel to the tasks.
  std::vector<Host> hosts;
  std::vector<Rule> rules;

  // A session's items are whole cells, whatever data.tokens says.
  bool input_is_subwords() const {
    return !data.form.is(ExampleForm::kSession) && data.tokens == TokenKind::kSubword;
  }
  bool target_is_subwords() const {
    return data.form.is(ExampleForm::kPair) && data.target_tokens() == TokenKind::kSubword;
  }

  // All that it reads.
  std::vector<std::string> input_files() const {
    std::vector<std::string> all = data.all_files();
    for (const std::string* file : {&model.init, &model.from, &model.vectors}) {
      if (!file->empty()) all.push_back(*file);
    }
    return all;
  }
};

}  // namespace congru
