#pragma once

#include <span>

#include "job/job.h"
#include "job/settings.h"

namespace congru {

// What a kind of model says about the job's keys.
struct KindRules {
  // A key that has one value for this kind.
  struct FixedKey {
    std::string_view name;
    std::string_view value;   // As TOML spells it.
    std::string_view reason;  // It follows "it must be VALUE for a KIND model, ".
  };

  std::string_view name;
  DataForm data;
  // The keys that it always chooses to suit the data. A job that sets them all is taken as it is.
  std::vector<std::string_view> chosen_keys;
  std::vector<OwnKey> own_keys;
  std::vector<FixedKey> fixed_keys;
  bool output_reads_gru = true;  // Then model.tied needs model.embedding and model.hidden to be equal.
  // Any further rule. It throws a UsageError.
  void (*check)(const Job& job, const Settings& settings) = nullptr;
};

// The first is the default.
using Kinds = std::span<const KindRules>;

// The one that model.kind names.
const KindRules& kind_in(const Settings& settings, Kinds kinds);

// Gives the job that kind, with its form of data and its own keys.
void set_kind(Job& job, const KindRules& kind);
// A job before any key is read.
Job default_job(const KindRules& kind);

// Before the keys are read: refuses a column or a key that only another kind has.
void refuse_keys_of_other_kinds(const Settings& settings, Kinds kinds);
// With model.tied, a width that is not given follows the other.
void fill_tied_widths(Job& job, const Settings& settings, const KindRules& kind);
// Throws a UsageError if the job asks for something that its kind does not have.
void check_kind(Job job, const Settings& settings, Kinds kinds);

// For messages: the names of the kinds that read that form of data, as in "a or b".
std::string kinds_that_read(ExampleForm form, Kinds kinds);

}  // namespace congru
