#pragma once

#include <map>

#include "base/line_reader.h"
#include "data/remarks.h"
#include "data/tables/csv_parser.h"
#include "data/tables/table_header.h"

namespace congru {

// The rows of a CSV, TSV or JSON Lines file, as people save them. A broken one is a UsageError with its line.
class TableReader {
 public:
  TableReader(const Path& path, const DataSpec& data, ColumnRoles roles);

  // Otherwise a table without rows is a UsageError.
  void allow_no_rows() { may_be_empty_ = true; }
  // Passes over empty rows and repeats of the header. False at the end.
  bool next();
  bool has(std::size_t role) const { return !header_.columns[role].empty(); }
  void ignore(std::size_t role) { header_.columns[role].clear(); }
  // As a message names the role's columns.
  std::string heading(std::size_t role) const;
  // It may be empty. Several columns are joined by spaces, and then it is valid until the next call.
  std::string_view cell(std::size_t role);
  // It may not.
  std::string_view filled_cell(std::size_t role);

  // Of the present row, those that no role reads: each column's number from 0, and its cell.
  std::vector<std::pair<Index, std::string_view>> unused_cells() const;
  std::span<const std::string> cells() const;
  // The present row as the file spells it, or the header before the first `next`.
  const std::string& spelling() const { return spelling_; }

  const TableHeader& header() const { return header_; }
  // Whether quotes around a cell are not part of it.
  bool has_quoting() const { return quoting_; }
  bool has_byte_order_mark() const { return lines_.has_byte_order_mark(); }
  const std::string& name() const { return lines_.name(); }
  // Where the row begins.
  Index line() const { return line_; }
  // Which columns were read, what was passed over, and what looks wrong.
  void report(Remarks& remarks) const;

 private:
  struct Width {
    Index rows = 0;
    Index first_line = 0;
  };

  bool read_row();
  void read_json_row();
  bool has_other_usual_names() const;
  bool repeats_header() const;
  void check_row();
  std::string_view cell_in(Index column, std::size_t role) const;
  bool header_is_data() const;
  void warn_of_doubts(Remarks& remarks) const;

  ColumnRoles roles_;
  TableHeader header_;
  LineReader lines_;
  bool quoting_;
  CsvParser parser_;
  std::vector<std::string> plain_names_;
  std::map<std::string, Index, std::less<>> json_columns_;  // By name.
  std::vector<std::string> json_cells_;
  std::vector<bool> json_present_;
  std::string spelling_;
  std::string joined_;
  bool may_be_empty_ = false;
  Index line_ = 0;
  Index rows_ = 0;
  Index empty_rows_ = 0;
  Index repeated_headers_ = 0;
  std::map<std::size_t, Width> widths_;  // By the number of cells.
  bool header_recurs_ = false;           // A label, session or item is also its column's name.
};

}  // namespace congru
