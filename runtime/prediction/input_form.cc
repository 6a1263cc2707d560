#include "runtime/prediction/input_form.h"

#include <algorithm>

#include "data/tables/column_choice.h"
#include "data/tables/csv_parser.h"
#include "data/tables/formats.h"

namespace congru {
namespace {

// The first few that are whole and not blank.
std::vector<std::string_view> lines_at_hand(const LineReader& lines) {
  constexpr std::size_t kMost = 8;
  std::vector<std::string_view> all{lines.line()};
  for (std::string_view rest = lines.at_hand();
       all.size() < kMost && rest.find('\n') != std::string_view::npos;) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    if (!stripped(line).empty()) all.push_back(line);
    rest.remove_prefix(line.size() + 1);
  }
  return all;
}

// A sentence has a space after its commas.
bool is_prose(std::string_view line, char separator) {
  return line.find(std::string{separator, ' '}) != std::string_view::npos;
}

}  // namespace

bool begins_as_table(const LineReader& lines, const DataForm& form, const Columns& columns) {
  const ColumnRoles roles = form.input_columns();
  const std::vector<std::string_view> first = lines_at_hand(lines);
  const std::string_view opening = stripped(first[0]);
  if (is_json_object(opening) || opening.starts_with("[{\"") || (opening == "[" && first.size() > 1))
    return true;
  if (first.size() > 1 && roles.size() == 1 && opening == roles[0].key) return true;
  for (const char separator : std::string_view("\t;,|")) {
    std::vector<std::vector<std::string>> rows;
    for (const std::string_view line : first) rows.push_back(cells_of(line, separator));
    for (std::size_t at = 0; at < rows.size(); ++at) {
      const std::vector<std::string>& row = rows[at];
      const bool has_rows_below = at + 1 < rows.size() && rows[at + 1].size() == row.size();
      const bool are_words = std::ranges::none_of(
          row, [](const std::string& cell) { return cell.find(' ') != std::string::npos; });
      if (row.size() > 1 &&
          (is_prose(first[at], separator) ? are_words && has_rows_below : at == 0 || has_rows_below) &&
          (names_columns(row, roles, {}) || names_columns(row, roles, columns)))
        return true;
    }
    // The lines of the other kinds have tabs of their own.
    const auto is_a_row = [&](const auto& row) { return row.size() > 1 && row.size() == rows[0].size(); };
    if (roles.size() == 1 && rows.size() > 2 && !is_prose(first[0], separator) &&
        std::ranges::all_of(rows, is_a_row)) {
      throw UsageError(
          "{0} looks like a table of {1} columns; say which has the {2}, with --set data.columns.{2}=NAME or "
          "NUMBER, and "
          "data.header=false if it has no header. To take each line as one input, add --lines",
          lines.name(), rows[0].size(), roles[0].key);
    }
  }
  return false;
}

}  // namespace congru
