#include "data/text_rows.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "base/line_reader.h"
#include "base/wording.h"
#include "data/tables/formats.h"
#include "data/tables/table_reader.h"

namespace congru {
namespace {

TableReader open_table(const DataSpec& data, const std::string& file) {
  try {
    return {file, data, data.form.columns};
  } catch (const UsageError& error) {
    if (!data.form.is(ExampleForm::kPair) || is_table(file)) throw;
    throw UsageError("{}. If this is no table, give two files: the source and the target", error.what());
  }
}

// A separator in a text moves the label one column on. If the row ends in an empty cell, its width hides
// that. And a total or a rule has a label of its own, in the last row or the first.
class OddLabels {
 public:
  void add(TableReader& table, std::string_view label, Index column) {
    const Index seen = ++counts_[std::string(label)];
    if (first_.line == 0) first_ = {table.line(), std::string(label)};
    last_.line = table.line();
    last_.label = label;
    const std::string next(seen == 1 ? table.rows().quick_text(column + 1).value_or("") : "");
    if (next != label && counts_.contains(next))
      suspects_.push_back({table.line(), std::string(label), next});
  }

  void check(const std::string& file, const Accepted& accepted) const {
    constexpr Index kUsualRows = 20;
    const Index rare =
        std::ranges::count_if(counts_, [](const auto& entry) { return entry.second < kUsualRows; });
    for (const Suspect& row : {first_, last_}) {
      if (rare != 1 || counts_.size() < 3 || counts_.at(row.label) > 1 || !suspects_.empty()) continue;
      accepted.raise(
          Doubt::kLabels,
          fmt::format("{}:{}: no other row has the label {}; if this row is a total or a rule, delete it",
                      file, row.line, excerpt(row.label)));
    }
    const auto found =
        std::ranges::find_if(suspects_, [&](const Suspect& row) { return counts_.at(row.label) == 1; });
    if (found == suspects_.end()) return;
    accepted.raise(Doubt::kWidths,
                   fmt::format("{}:{}: no other row has the label {}, and the next cell is the label {}; if "
                               "the text holds the separator, put it in quotes",
                               file, found->line, excerpt(found->label), excerpt(found->next_cell)));
  }

 private:
  struct Suspect {
    Index line = 0;
    std::string label;
    std::string next_cell;
  };

  std::unordered_map<std::string, Index> counts_;
  std::vector<Suspect> suspects_;
  Suspect first_;
  Suspect last_;
};

void read_table(const DataSpec& data, const std::string& file, Remarks& remarks, const VisitRow& visit) {
  enum { kInput, kTarget };
  TableReader table = open_table(data, file);
  const bool labelled = data.form.is(ExampleForm::kLabelledText);
  const TableForm form = table.header().form;
  OddLabels odd_labels;
  while (table.next()) {
    const std::string_view target = labelled ? table.filled_cell(kTarget) : table.cell(kTarget);
    visit({table.cell(kInput), file, table.line()}, {target, file, table.line()});
    if (labelled && (form == TableForm::kWithHeader || form == TableForm::kWithoutHeader))
      odd_labels.add(table, target, table.first_column(kTarget));
  }
  odd_labels.check(file, data.accepted);
  table.report(remarks);
}

// The number of the last line that holds text, from the present one on; or `last`, if none does.
Index last_filled_line(LineReader& lines, bool has_line, Index last) {
  for (; has_line; has_line = lines.next()) {
    if (!stripped(lines.line()).empty()) last = lines.number();
  }
  return last;
}

void read_parallel_files(const DataSpec& data, const std::string& source, const std::string& target,
                         Remarks& remarks, const VisitRow& visit) {
  LineReader left(source, data.encoding, data.progress);
  LineReader right(target, data.encoding);
  Index pairs = 0;
  Index last = 0;
  bool has_left = left.next();
  bool has_right = right.next();
  for (; has_left && has_right; has_left = left.next(), has_right = right.next()) {
    const std::string_view from = stripped(left.line());
    const std::string_view to = stripped(right.line());
    if (from.empty() && to.empty()) continue;
    visit({from, source, left.number()}, {to, target, right.number()});
    ++pairs;
    last = left.number();
  }
  // Blank lines at the end of one file are no difference.
  const Index common = std::min(left.number(), right.number());
  const Index left_lines = last_filled_line(left, has_left, common);
  const Index right_lines = last_filled_line(right, has_right, common);
  if (left_lines != right_lines) {
    throw UsageError(
        "{} has {}, but {} has {}, so line {} has no partner; each line of the target must translate the "
        "same line of the source",
        source, counted(left_lines, "line"), target, with_separators(right_lines), common + 1);
  }
  if (pairs == 0) throw UsageError("{} and {} are empty; name files that hold text", source, target);
  if (last > pairs) {
    remarks.notes.push_back(fmt::format("{}: dropped {} on which both files are empty",
                                        Path(source).filename().string(), counted(last - pairs, "line")));
  }
}

}  // namespace

const std::vector<std::string>& files_of(const DataSpec& data, Split split) {
  return *std::array{&data.train, &data.valid, &data.test}.at(static_cast<std::size_t>(split));
}

void read_text_rows(const DataSpec& data, Split split, Remarks& remarks, const VisitRow& visit) {
  const std::vector<std::string>& files = files_of(data, split);
  const auto& targets = *std::array{&data.train_targets, &data.valid_targets, &data.test_targets}.at(
      static_cast<std::size_t>(split));
  for (std::size_t file = 0; file < files.size(); ++file) {
    targets.empty() ? read_table(data, files[file], remarks, visit)
                    : read_parallel_files(data, files[file], targets.at(file), remarks, visit);
  }
}

}  // namespace congru
