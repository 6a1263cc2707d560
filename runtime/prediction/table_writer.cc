#include "runtime/prediction/table_writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/wording.h"
#include "data/tables/column_choice.h"
#include "runtime/prediction/answer_json.h"

namespace congru {
namespace {

// A spreadsheet would run it. A sign before plain words or a number, as in the labels "-1" and "+ve",
// computes nothing, and such labels must still equal those of the user's other columns.
bool looks_like_a_formula(std::string_view cell) {
  const bool has_sign = cell.starts_with('+') || cell.starts_with('-') || cell.starts_with('@');
  return (cell.starts_with('=') && cell.size() > 1) ||
         (has_sign && cell.find_first_of("()|!=+*/^&<>[", 1) != std::string_view::npos &&
          cell.find_first_not_of('+') != std::string_view::npos);
}

}  // namespace

TableWriter::TableWriter(const TableHeader& header, std::vector<std::string> added_names)
    : form_(header.form == TableForm::kArrow ? TableForm::kWithHeader : header.form),
      separator_(header.separator),
      quoting_(header.quoting),
      names_(std::move(added_names)) {
  std::set<std::string> taken;
  for (const std::string& name : header.names) taken.insert(plain_name(name.substr(0, name.find('.'))));
  while (std::ranges::any_of(names_,
                             [&](const std::string& name) { return taken.contains(plain_name(name)); })) {
    for (std::string& name : names_) name.insert(0, "new_");
    renamed_ = true;
  }
}

std::string TableWriter::spell(std::string_view cell) const {
  const std::string text(cell);
  if (form_ == TableForm::kJson) return json_string(text);
  const bool splits = text.find_first_of(std::string{separator_, '\n', '\r'}) != std::string::npos;
  // Most readers of TSV know no quoting, so there it is used only where one that does would be misled.
  const bool has_quote = separator_ == '\t' ? text.starts_with('"') : text.find('"') != std::string::npos;
  if (quoting_ && (splits || has_quote)) return '"' + replaced(text, '"', "\"\"") + '"';
  return splits ? replaced(replaced(replaced(text, '\t', " "), '\n', " "), '\r', " ") : text;
}

std::string TableWriter::row_of(std::string_view name, std::string_view cell) const {
  return form_ == TableForm::kJson ? fmt::format("{{{}:{}}}", spell(name), spell(cell)) : spell(cell);
}

std::string TableWriter::spell_as_text(const std::string& cell) {
  if (!looks_like_a_formula(cell)) return spell(cell);
  ++formulas_;
  return spell("'" + cell);
}

std::string TableWriter::row_of(std::span<const std::string> cells) {
  std::string row;
  for (const std::string& cell : cells) (row += spell_as_text(cell)) += separator_;
  return row.substr(0, row.size() - 1);
}

void TableWriter::write_header(std::string_view spelling, std::string& out) const {
  if (form_ != TableForm::kWithHeader) return;
  out += spelling;
  for (const std::string& name : names_) (out += separator_) += name;
  out += '\n';
}

void TableWriter::write_row(std::string_view spelling, std::span<const Cell> added, std::string& out) {
  const bool json = form_ == TableForm::kJson;
  out += json ? spelling.substr(0, spelling.rfind('}')) : spelling;
  for (std::size_t at = 0; at < added.size(); ++at) {
    const auto& [text, is_number] = added[at];
    if (json) {
      out += fmt::format(",\"{}\":{}", names_[at], !is_number ? spell(text) : text.empty() ? "null" : text);
    } else {
      (out += separator_) += spell_as_text(text);
    }
  }
  out += json ? "}\n" : "\n";
}

void TableWriter::report(Remarks& remarks) const {
  if (renamed_)
    remarks.notes.push_back(
        "the table already has columns with the usual names for predictions, so the added columns are " +
        listed(names_));
  if (formulas_ == 0) return;
  remarks.notes.push_back(
      fmt::format("added an apostrophe before {} that a spreadsheet would take for a formula; use --json to "
                  "get them unchanged",
                  counted(formulas_, "cell")));
}

}  // namespace congru
