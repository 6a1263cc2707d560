// A CSV or TSV file, as people save them. It passes over titles, empty rows and repeats of the header.

#include <algorithm>
#include <map>

#include "base/line_reader.h"
#include "base/wording.h"
#include "data/tables/column_choice.h"
#include "data/tables/csv_header.h"
#include "data/tables/csv_parser.h"
#include "data/tables/formats.h"

namespace congru {
namespace {

using State = CsvParser::State;

bool is_blank(std::span<const std::string> cells) { return std::ranges::all_of(cells, &std::string::empty); }

class CsvRows final : public Rows {
 public:
  CsvRows(const Path& path, const DataSpec& data, ColumnRoles roles)
      : roles_(std::move(roles)),
        accepted_(data.accepted),
        found_(find_csv_header(path, data, roles_)),
        lines_(lines_from_header(path, data)) {
    header = static_cast<const TableHeader&>(found_);
    for (const std::vector<Index>& columns : header.columns)
      used_.insert(used_.end(), columns.begin(), columns.end());
    named_ = used_;
    if (used_.size() == 1) named_.push_back(used_[0] == 0 ? 1 : 0);
    header.quoting = header.separator != '\t' || uses_quoting(lines_from_header(path, data));
    parser_ = CsvParser(header.separator, header.quoting);
    if (header.form != TableForm::kWithHeader) return;
    read_row();
    header.has_byte_order_mark = lines_.has_byte_order_mark();
    // A name may go on in a further line, which the search for the header did not see.
    if (parser_.cells().size() > header.names.size())
      header.names.assign(parser_.cells().begin(), parser_.cells().end());
    for (const std::string& name : header.names) plain_names_.push_back(plain_name(name));
  }

  bool next() override {
    while (read_row()) {
      if (is_blank(parser_.cells())) {
        ++empty_rows_;
      } else if (repeats_header()) {
        ++repeated_headers_;
      } else {
        check_row();
        return true;
      }
    }
    check_widths();
    return false;
  }

  std::optional<std::string_view> quick_text(Index column) override {
    if (column >= std::ssize(parser_.cells())) return std::nullopt;
    return parser_.cells()[column];
  }

  std::optional<std::string_view> text(Index column) override {
    const std::optional<std::string_view> bare = quick_text(column);
    if (!padded_) padded_.emplace(header.separator, header.quoting, CsvParser::Blanks::kKeep).feed(spelling_);
    // Blanks outside a cell's quotes are no part of it, and confuse that parser.
    return column < std::ssize(padded_->cells()) && stripped(padded_->cells()[column]) == bare
               ? padded_->cells()[column]
               : bare;
  }

  // With empty cells added or taken off until it is as wide as the header.
  std::string spelling() const override {
    std::string row = spelling_.substr(0, spelling_.find_last_not_of('\r') + 1);
    std::size_t cells = parser_.cells().size();
    for (; cells > header.names.size(); --cells) row.erase(row.rfind(header.separator));
    return row.append(header.names.size() - cells, header.separator);
  }

  std::vector<std::string> dropped() const override {
    std::vector<std::string> all;
    if (found_.lines_above > 0) {
      all.push_back(counted(found_.lines_above, "line") + (header.form == TableForm::kWithHeader
                                                               ? " above the header"
                                                               : " above the first full row"));
    }
    if (empty_rows_ > 0) all.push_back(counted(empty_rows_, "empty row"));
    if (repeated_headers_ > 0) all.push_back(counted(repeated_headers_, "repeated header"));
    return all;
  }

 private:
  struct Width {
    Index rows = 0;
    Index first_suspect = 0;  // The line of one that has text beyond the columns that are read.
  };

  LineReader lines_from_header(const Path& path, const DataSpec& data) const {
    LineReader lines(path, data.encoding, data.progress);
    while (lines.number() + 1 < found_.line && lines.next()) {
    }
    return lines;
  }

  // Spreadsheets quote the cells of a TSV as they do those of a CSV, and most scripts do not quote at all.
  // Only the whole file tells which it is.
  bool uses_quoting(LineReader lines) const {
    const Index last_used = std::ranges::max(used_);
    CsvParser parser('\t', true);
    std::size_t open_bytes = 0;
    bool swallows_rows = false;
    bool a_row_each_line = true;
    try {
      while (lines.next()) {
        const std::string& own = lines.line();
        const Index tabs = std::ranges::count(own, '\t');
        a_row_each_line &= stripped(own).empty() || (tabs >= last_used && tabs < std::ssize(header.names));
        if (open_bytes == 0 && own.find('"') == std::string::npos) continue;
        if (lines.number() == header.line && header.form == TableForm::kWithHeader) return true;
        const State state = parser.feed(own);
        open_bytes = state == State::kOpen ? open_bytes + own.size() + 1 : 0;
        if (state == State::kBroken || open_bytes > LineReader::kLongestLine) return false;
        swallows_rows |=
            state == State::kRow && std::ranges::any_of(parser.cells(), [](const std::string& cell) {
              return cell.find('\n') != std::string::npos && cell.find('\t') != std::string::npos;
            });
      }
    } catch (const UsageError&) {
      // That line is refused when its turn comes, after the rows before it.
    }
    return open_bytes == 0 && !(a_row_each_line && (swallows_rows || parser.saw_bare_quote()));
  }

  std::string where(Index at) const { return fmt::format("{}:{}", lines_.name(), at); }

  bool read_row() {
    if (!lines_.next()) return false;
    line = lines_.number();
    spelling_ = lines_.line();
    padded_.reset();
    for (State state = parser_.feed(lines_.line()); state != State::kRow;
         state = parser_.feed(lines_.line())) {
      if (state == State::kBroken) {
        throw UsageError(
            "{}: a cell begins with a quote, and text follows its closing one{}; put the whole cell in "
            "quotes, and double each quote inside it",
            where(line), lines_.number() == line ? "" : fmt::format(" on line {}", lines_.number()));
      }
      if (spelling_.size() > LineReader::kLongestLine || !lines_.next()) {
        throw UsageError(
            "{}: a quote opens a cell, and none closes it within {} KiB; close it, and double each quote "
            "inside the cell",
            where(line), LineReader::kLongestLine >> 10U);
      }
      (spelling_ += '\n') += lines_.line();
    }
    return true;
  }

  // Files that were joined may spell their headers differently, as "review,sentiment" below "text,label". But
  // a translator's pair may well be "question,answer", and a label may be "y".
  bool repeats_header() const {
    const std::span<const std::string> row = parser_.cells();
    if (plain_names_.size() < 2 || std::ssize(row) <= std::ranges::max(used_)) return false;
    const auto has_usual_name = [&](const ColumnRole& role) {
      const std::vector<Index>& own = header.columns[&role - roles_.data()];
      return !role.required || (row[own[0]].size() > 1 && is_usual_name(row[own[0]], role));
    };
    if (std::ranges::any_of(roles_, &ColumnRole::recurs) && std::ranges::all_of(roles_, has_usual_name))
      return true;
    const auto has_name_of = [&](Index column, std::span<const std::string> cells) {
      // Most cells are too long to be the name, and need not be folded.
      return std::ranges::any_of(cells, [&](const std::string& cell) {
        return !cell.empty() && cell.size() <= 2 * header.names[column].size() + 2 &&
               plain_name(cell) == plain_names_[column];
      });
    };
    if (!std::ranges::all_of(named_, [&](Index column) { return has_name_of(column, row); }))
      return std::ranges::equal(row, header.names);
    const bool in_place =
        std::ranges::all_of(used_, [&](Index column) { return has_name_of(column, row.subspan(column, 1)); });
    if (in_place || found_.taken_by_position) return in_place;
    throw UsageError(
        "{}: the header comes again, with its columns in another order; give each part as a file of its own",
        where(line));
  }

  void check_row() {
    const std::span<const std::string> row = parser_.cells();
    if (row.size() > header.names.size() && !is_blank(row.subspan(header.names.size()))) {
      const bool named = header.form == TableForm::kWithHeader;
      throw UsageError(
          "{}: the row has {} cells, but {} {}; put a cell that holds {} in quotes{}", where(line),
          row.size(), named ? fmt::format("the header on line {} has", header.line) : "most rows have",
          header.names.size(), header.separator == '\t' ? "a tab" : fmt::format("\"{}\"", header.separator),
          named ? ", or add the missing name to the header" : "");
    }
    Width& width = widths_[row.size()];
    ++width.rows;
    if (width.first_suspect == 0 &&
        !is_blank(row.subspan(std::min(std::ssize(row), std::ranges::max(used_) + 1))))
      width.first_suspect = line;
    for (std::size_t role = 0; found_.taken_by_position && role < roles_.size(); ++role) {
      const Index column = roles_[role].recurs ? header.columns[role].front() : std::ssize(row);
      if (column >= std::ssize(row) || row[column].empty() || row[column] != header.names[column]) continue;
      accepted_.raise(Doubt::kHeader, fmt::format("{}: this line is taken for the header, but line {} has "
                                                  "its {} too; add --set data.header=false",
                                                  where(header.line), line, roles_[role].key));
    }
  }

  // Of equally many, the narrower rows count as usual, since a stray separator makes a row wider.
  void check_widths() const {
    const auto usual =
        std::ranges::max_element(widths_, {}, [](const auto& entry) { return entry.second.rows; });
    for (const auto& [cells, width] : widths_) {
      if (cells <= usual->first || width.first_suspect == 0) continue;
      accepted_.raise(Doubt::kWidths,
                      fmt::format("{}: the row has {} cells, and most have {}, so some may be read from the "
                                  "wrong columns; put a cell that holds the separator in quotes",
                                  where(width.first_suspect), cells, usual->first));
    }
  }

  ColumnRoles roles_;
  Accepted accepted_;
  CsvHeader found_;
  LineReader lines_;
  CsvParser parser_{',', true};
  std::optional<CsvParser> padded_;  // The present row once more, with its blanks.
  std::vector<Index> used_;
  std::vector<Index> named_;  // Those that show a row to be a header. One name alone may be a text.
  std::vector<std::string> plain_names_;
  std::string spelling_;
  Index empty_rows_ = 0;
  Index repeated_headers_ = 0;
  std::map<std::size_t, Width> widths_;  // By the number of cells.
};

}  // namespace

std::unique_ptr<Rows> open_csv_rows(const Path& path, const DataSpec& data, const ColumnRoles& roles) {
  return std::make_unique<CsvRows>(path, data, roles);
}

}  // namespace congru
