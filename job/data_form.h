#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "base/index.h"

namespace congru {

// A column that a reader of tables wants.
struct ColumnRole {
  std::string_view key;  // In data.columns.
  // In small letters, without spaces or underscores. The second list counts only if none of the first is
  // there.
  std::vector<std::string_view> usual_names;
  std::vector<std::string_view> other_names;
  bool required = true;
  bool recurs = false;     // Its cells are names that many rows share, as labels are.
  Index usual_number = 0;  // In a table without a header, or 0 if it must be given.
  bool joins = false;      // It may be several columns, whose cells are joined by spaces.
};

using ColumnRoles = std::vector<ColumnRole>;

// What the data consists of. Any kind of model can use the code that reads one of the first four.
enum class ExampleForm : std::uint8_t {
  kLabelledText,  // The input is a text and <eos>; the target is its label, or several.
  kSession,       // The input is all its items. There is no target until `posed`.
  kPair,          // Both are a text and <eos>.
  kRunningText,   // One stream of tokens, without separate examples.
  kOwn,           // The kind reads its files itself, and only it knows what a target holds.
};

// The data that a kind of model reads.
struct DataForm {
  ExampleForm examples = ExampleForm::kRunningText;
  std::string_view unit = "token";  // What messages count the data in.
  ColumnRoles columns;              // Those that a prediction needs come first.
  Index input_count = 1;            // How many those are.
  bool has_characters = false;      // Beside the tokens, it has a vocabulary of their letters.
  // For labelled texts: the labels in a cell, beside a text of that many tokens. It may throw a UsageError.
  // Without it, the whole cell is one label.
  std::vector<std::string_view> (*labels_in)(std::string_view cell, Index tokens) = nullptr;

  bool is(ExampleForm form) const { return examples == form; }
  ColumnRoles input_columns() const { return {columns.begin(), columns.begin() + input_count}; }
  // What messages call one of the things that a model reads.
  std::string_view input_noun() const { return is(ExampleForm::kSession) ? "item" : "token"; }
};

}  // namespace congru
