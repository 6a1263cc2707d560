#include "worker/data/table_reader.h"

#include <fmt/format.h>
#include <algorithm>

#include "base/error.h"
#include "base/wording.h"

namespace congru {
namespace {

using State = CsvParser::State;

LineReader lines_from_header(const Path& path, const DataSpec& data, const TableHeader& header) {
  LineReader lines(path, data.encoding);
  while (lines.number() + 1 < header.line && lines.next()) {
  }
  return lines;
}

// Spreadsheets quote the cells of a TSV as they do those of a CSV, and most scripts do not quote at all. Only
// the whole file tells which it is.
bool uses_quoting(const Path& path, const DataSpec& data, const TableHeader& header) {
  if (header.separator != '\t') return true;
  const Index last_used = std::ranges::max(header.columns).value();
  CsvParser parser('\t', true);
  std::size_t open_bytes = 0;
  bool swallows_rows = false;
  bool a_row_each_line = true;
  for (LineReader lines = lines_from_header(path, data, header); lines.next();) {
    const std::string& line = lines.line();
    const Index tabs = std::ranges::count(line, '\t');
    a_row_each_line &= stripped(line).empty() || (tabs >= last_used && tabs < std::ssize(header.names));
    if (open_bytes == 0 && line.find('"') == std::string::npos) continue;
    if (lines.number() == header.line) return true;
    const State state = parser.feed(line);
    open_bytes = state == State::kOpen ? open_bytes + line.size() + 1 : 0;
    if (state == State::kBroken || open_bytes > LineReader::kLongestLine) return false;
    swallows_rows |= std::ranges::any_of(parser.cells(), [](const std::string& cell) {
      return cell.find('\n') != std::string::npos && cell.find('\t') != std::string::npos;
    });
  }
  return open_bytes == 0 && !(a_row_each_line && (swallows_rows || parser.saw_bare_quote()));
}

bool is_blank(std::span<const std::string> cells) { return std::ranges::all_of(cells, &std::string::empty); }

}  // namespace

TableReader::TableReader(const Path& path, const DataSpec& data, std::span<const ColumnRole> roles)
    : roles_(roles),
      header_(find_header(path, data, roles)),
      lines_(lines_from_header(path, data, header_)),
      parser_(header_.separator, uses_quoting(path, data, header_)) {
  read_row();
  // A name may go on in a further line, which the search for the header did not see.
  if (parser_.cells().size() > header_.names.size())
    header_.names.assign(parser_.cells().begin(), parser_.cells().end());
}

bool TableReader::read_row() {
  if (!lines_.next()) return false;
  line_ = lines_.number();
  std::size_t bytes = 0;
  for (State state = parser_.feed(lines_.line()); state != State::kRow; state = parser_.feed(lines_.line())) {
    if (state == State::kBroken) {
      throw UsageError(
          "{}:{}: a cell begins with a quote, and text follows its closing one{}; put the whole cell in "
          "quotes, and double each quote inside it",
          name(), line_, lines_.number() == line_ ? "" : fmt::format(" on line {}", lines_.number()));
    }
    bytes += lines_.line().size() + 1;
    if (bytes > LineReader::kLongestLine || !lines_.next()) {
      throw UsageError(
          "{}:{}: a quote opens a cell, and none closes it within {} KiB; close it, and double each quote "
          "inside the cell",
          name(), line_, LineReader::kLongestLine >> 10U);
    }
  }
  return true;
}

bool TableReader::next() {
  while (read_row()) {
    const std::span<const std::string> cells = parser_.cells();
    if (is_blank(cells)) {
      ++empty_rows_;
    } else if (std::ranges::equal(cells, header_.names)) {
      ++repeated_headers_;
    } else if (cells.size() > header_.names.size() && !is_blank(cells.subspan(header_.names.size()))) {
      throw UsageError(
          "{}:{}: the row has {} cells, but the header on line {} has {}; put a cell that holds {} in "
          "quotes, or add the missing name to the header",
          name(), line_, cells.size(), header_.line, header_.names.size(),
          header_.separator == '\t' ? "a tab" : fmt::format("\"{}\"", header_.separator));
    } else {
      ++rows_;
      return true;
    }
  }
  if (rows_ == 0)
    throw UsageError("{}:{}: there are no rows below this header; add them", name(), header_.line);
  return false;
}

std::string_view TableReader::cell(std::size_t role) const {
  const Index column = header_.columns[role].value();
  if (column < std::ssize(parser_.cells())) return parser_.cells()[column];
  throw UsageError(
      "{}:{}: the {} is missing, since the row ends before column {}; complete or delete the row, or put a "
      "cell that goes over several lines in quotes",
      name(), line_, roles_[role].key, column + 1);
}

std::string_view TableReader::filled_cell(std::size_t role) const {
  const std::string_view text = cell(role);
  if (!text.empty()) return text;
  throw UsageError("{}:{}: the {} is missing from column {}; fill it in, or delete the row", name(), line_,
                   roles_[role].key, header_.columns[role].value() + 1);
}

std::vector<std::pair<std::string_view, std::string_view>> TableReader::unused_cells() const {
  std::vector<std::pair<std::string_view, std::string_view>> unused;
  for (Index column = 0; column < std::min(std::ssize(parser_.cells()), std::ssize(header_.names));
       ++column) {
    if (std::ranges::count(header_.columns, std::optional(column)) == 0)
      unused.emplace_back(header_.names[column], parser_.cells()[column]);
  }
  return unused;
}

std::string TableReader::heading(std::size_t role) const {
  return excerpt(header_.names[header_.columns[role].value()]);
}

void TableReader::report(Remarks& remarks) const {
  std::vector<std::string> columns;
  for (std::size_t role = 0; role < roles_.size(); ++role) {
    if (has(role)) columns.push_back(fmt::format("the {} from {}", roles_[role].key, heading(role)));
  }
  std::vector<std::string> skipped;
  if (header_.lines_above > 0) skipped.push_back(counted(header_.lines_above, "line") + " above the header");
  if (empty_rows_ > 0) skipped.push_back(counted(empty_rows_, "empty row"));
  if (repeated_headers_ > 0) skipped.push_back(counted(repeated_headers_, "repeated header"));
  remarks.notes.push_back(fmt::format(
      "{}: {}, with {}{}{}", Path(name()).filename().string(), counted(rows_, "row"), listed(columns),
      skipped.empty() ? "" : "; dropped ", skipped.empty() ? "" : listed(skipped)));
}

}  // namespace congru
