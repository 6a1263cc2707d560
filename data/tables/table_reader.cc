#include "data/tables/table_reader.h"

#include <fmt/ranges.h>
#include <algorithm>

#include "base/error.h"
#include "base/wording.h"
#include "data/tables/column_choice.h"
#include "data/tables/json_row.h"

namespace congru {
namespace {

using State = CsvParser::State;

LineReader lines_from_header(const Path& path, const DataSpec& data, const TableHeader& header) {
  LineReader lines(path, data.encoding);
  while (lines.number() + 1 < header.line && lines.next()) {
  }
  return lines;
}

// A line that cannot be read is refused when its turn comes, after the rows before it.
bool next_readable_line(LineReader& lines) {
  try {
    return lines.next();
  } catch (const UsageError&) {
    return false;
  }
}

// Spreadsheets quote the cells of a TSV as they do those of a CSV, and most scripts do not quote at all. Only
// the whole file tells which it is.
bool uses_quoting(const Path& path, const DataSpec& data, const TableHeader& header) {
  if (header.separator != '\t') return true;
  Index last_used = 0;
  for (const std::vector<Index>& columns : header.columns) {
    for (const Index column : columns) last_used = std::max(last_used, column);
  }
  CsvParser parser('\t', true);
  std::size_t open_bytes = 0;
  bool swallows_rows = false;
  bool a_row_each_line = true;
  for (LineReader lines = lines_from_header(path, data, header); next_readable_line(lines);) {
    const std::string& line = lines.line();
    const Index tabs = std::ranges::count(line, '\t');
    a_row_each_line &= stripped(line).empty() || (tabs >= last_used && tabs < std::ssize(header.names));
    if (open_bytes == 0 && line.find('"') == std::string::npos) continue;
    if (lines.number() == header.line && header.form == TableForm::kWithHeader) return true;
    const State state = parser.feed(line);
    open_bytes = state == State::kOpen ? open_bytes + line.size() + 1 : 0;
    if (state == State::kBroken || open_bytes > LineReader::kLongestLine) return false;
    if (state == State::kOpen) continue;
    swallows_rows |= std::ranges::any_of(parser.cells(), [](const std::string& cell) {
      return cell.find('\n') != std::string::npos && cell.find('\t') != std::string::npos;
    });
  }
  return open_bytes == 0 && !(a_row_each_line && (swallows_rows || parser.saw_bare_quote()));
}

bool is_blank(std::span<const std::string> cells) { return std::ranges::all_of(cells, &std::string::empty); }

bool looks_like_a_sentence(std::string_view text) {
  return std::ranges::count(text, ' ') >= 3 ||
         std::ranges::any_of(std::array{".", "?", "!", "。", "？", "！"},
                             [&](const char* end) { return text.ends_with(end); });
}

}  // namespace

TableReader::TableReader(const Path& path, const DataSpec& data, ColumnRoles roles)
    : roles_(std::move(roles)),
      header_(find_header(path, data, roles_)),
      lines_(lines_from_header(path, data, header_)),
      quoting_(uses_quoting(path, data, header_)),
      parser_(header_.separator, quoting_) {
  if (header_.form == TableForm::kJsonLines) {
    for (const std::string& name : header_.names) json_columns_.emplace(name, std::ssize(json_columns_));
  }
  if (header_.form != TableForm::kWithHeader) return;
  read_row();
  // A name may go on in a further line, which the search for the header did not see.
  if (parser_.cells().size() > header_.names.size())
    header_.names.assign(parser_.cells().begin(), parser_.cells().end());
  for (const std::string& name : header_.names) plain_names_.push_back(plain_name(name));
}

bool TableReader::read_row() {
  if (!lines_.next()) return false;
  line_ = lines_.number();
  spelling_ = lines_.line();
  if (header_.form == TableForm::kJsonLines) {
    read_json_row();
    return true;
  }
  for (State state = parser_.feed(lines_.line()); state != State::kRow; state = parser_.feed(lines_.line())) {
    if (state == State::kBroken) {
      throw UsageError(
          "{}:{}: a cell begins with a quote, and text follows its closing one{}; put the whole cell in "
          "quotes, and double each quote inside it",
          name(), line_, lines_.number() == line_ ? "" : fmt::format(" on line {}", lines_.number()));
    }
    if (spelling_.size() > LineReader::kLongestLine || !lines_.next()) {
      throw UsageError(
          "{}:{}: a quote opens a cell, and none closes it within {} KiB; close it, and double each quote "
          "inside the cell",
          name(), line_, LineReader::kLongestLine >> 10U);
    }
    (spelling_ += '\n') += lines_.line();
  }
  return true;
}

void TableReader::read_json_row() {
  json_cells_.clear();
  if (stripped(spelling_).empty()) return;
  json_cells_.resize(header_.names.size());
  json_present_.assign(header_.names.size(), false);
  for (JsonField& field : parse_json_row(spelling_, name(), line_)) {
    const auto column = json_columns_.find(field.name);
    if (column == json_columns_.end()) continue;
    const auto reads_it = [&](const std::vector<Index>& own) {
      return std::ranges::count(own, column->second) > 0;
    };
    if ((field.is_list || json_present_[column->second]) && std::ranges::any_of(header_.columns, reads_it)) {
      throw UsageError("{}:{}: the field {} {}; give it one text or number", name(), line_,
                       excerpt(field.name), field.is_list ? "is a list" : "comes twice");
    }
    json_cells_[column->second] = std::move(field.text);
    json_present_[column->second] = true;
  }
}

std::span<const std::string> TableReader::cells() const {
  return header_.form == TableForm::kJsonLines ? std::span(json_cells_) : parser_.cells();
}

// As "review,sentiment" has below "text,label". A translator's pair may well be "question,answer".
bool TableReader::has_other_usual_names() const {
  if (std::ranges::none_of(roles_, &ColumnRole::recurs)) return false;
  constexpr std::size_t kLongestName = 20;
  for (std::size_t role = 0; role < roles_.size(); ++role) {
    if (!roles_[role].required) continue;
    const Index column = header_.columns[role].front();
    if (column >= std::ssize(cells()) || cells()[column].size() > kLongestName) return false;
    const std::string cell = plain_name(cells()[column]);
    // A label may be a letter, so "y" is no evidence.
    if (cell.size() < 2 || std::ranges::count(roles_[role].usual_names, cell) +
                                   std::ranges::count(roles_[role].other_names, cell) ==
                               0)
      return false;
  }
  return true;
}

// Files that were joined may spell their headers differently. If they order the columns differently, the rows
// below would be misread.
bool TableReader::repeats_header() const {
  if (plain_names_.size() < 2) return false;
  if (has_other_usual_names()) return true;
  const std::span<const std::string> row = cells();
  const auto has_name_of = [&](Index column, const std::string& cell) {
    // Most cells are too long to be the name, and need not be folded.
    return cell.size() <= 2 * header_.names[column].size() + 2 && !plain_names_[column].empty() &&
           plain_name(cell) == plain_names_[column];
  };
  const auto is_in_place = [&](Index column) {
    return column < std::ssize(row) && has_name_of(column, row[column]);
  };
  Index used = 0;
  bool in_place = true;
  for (const std::vector<Index>& columns : header_.columns) {
    for (const Index column : columns) {
      if (std::ranges::none_of(row, [&](const std::string& cell) { return has_name_of(column, cell); }))
        return std::ranges::equal(row, header_.names);
      in_place &= is_in_place(column);
      ++used;
    }
  }
  // One name alone may be a text, so then a second must be there too.
  const auto is_a_name = [&](const std::string& cell) {
    return !cell.empty() && std::ranges::count(plain_names_, plain_name(cell)) > 0;
  };
  if (used == 1 && std::ranges::count_if(row.first(std::min<std::size_t>(row.size(), 100)), is_a_name) < 2)
    return false;
  // A header that is really the first pair of a translator may well come again the other way round.
  if (in_place || header_.taken_by_position) return in_place;
  throw UsageError(
      "{}:{}: the header comes again, with its columns in another order; give each part as a file of its own",
      name(), line_);
}

void TableReader::check_row() {
  const std::span<const std::string> row = cells();
  if (row.size() > header_.names.size() && !is_blank(row.subspan(header_.names.size()))) {
    const bool named = header_.form == TableForm::kWithHeader;
    throw UsageError(
        "{}:{}: the row has {} cells, but {} {}; put a cell that holds {} in quotes{}", name(), line_,
        row.size(), named ? fmt::format("the header on line {} has", header_.line) : "most rows have",
        header_.names.size(), header_.separator == '\t' ? "a tab" : fmt::format("\"{}\"", header_.separator),
        named ? ", or add the missing name to the header" : "");
  }
  ++widths_.try_emplace(row.size(), Width{0, line_}).first->second.rows;
  for (std::size_t role = 0; header_.taken_by_position && role < roles_.size(); ++role) {
    if (!roles_[role].recurs) continue;
    const Index column = header_.columns[role].front();
    header_recurs_ |=
        column < std::ssize(row) && !row[column].empty() && row[column] == header_.names[column];
  }
}

bool TableReader::next() {
  while (read_row()) {
    if (header_.form == TableForm::kJsonLines ? cells().empty() : is_blank(cells())) {
      ++empty_rows_;
    } else if (repeats_header()) {
      ++repeated_headers_;
    } else {
      check_row();
      ++rows_;
      return true;
    }
  }
  if (rows_ > 0 || may_be_empty_) return false;
  throw UsageError("{}:{}: there are no rows{}; add them", name(), header_.line,
                   header_.form == TableForm::kWithHeader ? " below this header" : "");
}

std::string_view TableReader::cell_in(Index column, std::size_t role) const {
  if (column < std::ssize(cells())) return cells()[column];
  throw UsageError(
      "{}:{}: the {} is missing, since the row ends before column {}; complete or delete the row, or put a "
      "cell that goes over several lines in quotes",
      name(), line_, roles_[role].key, column + 1);
}

std::string_view TableReader::cell(std::size_t role) {
  const std::vector<Index>& columns = header_.columns[role];
  if (header_.form == TableForm::kJsonLines &&
      std::ranges::none_of(columns, [&](Index column) { return json_present_[column]; }))
    throw UsageError("{}:{}: the {} is missing, since the object has no field {}; add it, or delete the line",
                     name(), line_, roles_[role].key, heading(role));
  if (columns.size() == 1) return cell_in(columns.front(), role);
  joined_.clear();
  for (const Index column : columns) {
    const std::string_view part = cell_in(column, role);
    (joined_ += joined_.empty() || part.empty() ? "" : " ") += part;
  }
  return joined_;
}

std::string_view TableReader::filled_cell(std::size_t role) {
  const std::string_view text = cell(role);
  if (!text.empty()) return text;
  throw UsageError(
      "{}:{}: the {} is missing from {}; fill it in, or delete the row", name(), line_, roles_[role].key,
      header_.form == TableForm::kJsonLines ? heading(role)
                                            : fmt::format("column {}", header_.columns[role].front() + 1));
}

std::vector<std::pair<Index, std::string_view>> TableReader::unused_cells() const {
  std::vector<std::pair<Index, std::string_view>> unused;
  for (Index column = 0; column < std::min(std::ssize(cells()), std::ssize(header_.names)); ++column) {
    const auto reads_it = [&](const std::vector<Index>& own) { return std::ranges::count(own, column) > 0; };
    if (std::ranges::none_of(header_.columns, reads_it)) unused.emplace_back(column, cells()[column]);
  }
  return unused;
}

std::string TableReader::heading(std::size_t role) const {
  std::vector<std::string> headings;
  for (const Index column : header_.columns[role]) headings.push_back(header_.heading(column));
  return fmt::to_string(fmt::join(headings, " + "));
}

bool TableReader::header_is_data() const {
  if (!header_.taken_by_position) return false;
  if (std::ranges::any_of(roles_, &ColumnRole::recurs)) return header_recurs_;
  return looks_like_a_sentence(header_.names[header_.columns.front().front()]);
}

void TableReader::warn_of_doubts(Remarks& remarks) const {
  if (header_is_data()) {
    remarks.header_is_data = true;
    remarks.warnings.push_back(fmt::format(
        "{}:{}: this line is taken for the header, but looks like data; if it is, set data.header = false",
        name(), header_.line));
  }
  if (header_.first_row_has_names) {
    remarks.warnings.push_back(fmt::format(
        "{}:{}: this line is taken for data, but looks like a header; if it is one, set data.header = true",
        name(), header_.line));
  }
  if (widths_.size() < 2) return;
  // Of equally many, the narrower rows count as usual, since a stray separator makes a row wider.
  const auto usual =
      std::ranges::max_element(widths_, {}, [](const auto& entry) { return entry.second.rows; });
  const auto odd = std::prev(widths_.end()) != usual ? std::prev(widths_.end()) : widths_.begin();
  remarks.warnings.push_back(fmt::format(
      "{}:{}: the rows are of unequal width: this one has {} and line {} has {}, and {} differ{} from most. "
      "If a cell "
      "holds the separator, put it in quotes, or the cells after it are read from the wrong columns",
      name(), odd->second.first_line, counted(static_cast<Index>(odd->first), "cell"),
      usual->second.first_line, usual->first, counted(rows_ - usual->second.rows, "row"),
      rows_ - usual->second.rows == 1 ? "s" : ""));
}

void TableReader::report(Remarks& remarks) const {
  std::vector<std::string> columns;
  for (std::size_t role = 0; role < roles_.size(); ++role) {
    if (has(role)) columns.push_back(fmt::format("the {} from {}", roles_[role].key, heading(role)));
  }
  std::vector<std::string> skipped;
  if (header_.lines_above > 0)
    skipped.push_back(counted(header_.lines_above, "line") + (header_.form == TableForm::kWithHeader
                                                                  ? " above the header"
                                                                  : " above the first full row"));
  if (empty_rows_ > 0) skipped.push_back(counted(empty_rows_, "empty row"));
  if (repeated_headers_ > 0) skipped.push_back(counted(repeated_headers_, "repeated header"));
  remarks.notes.push_back(fmt::format(
      "{}: {}, with {}{}{}", Path(name()).filename().string(), counted(rows_, "row"), listed(columns),
      skipped.empty() ? "" : "; dropped ", skipped.empty() ? "" : listed(skipped)));
  if (header_.taken_by_position)
    remarks.notes.back() += fmt::format("; line {} is the header (data.header)", header_.line);
  warn_of_doubts(remarks);
}

}  // namespace congru
