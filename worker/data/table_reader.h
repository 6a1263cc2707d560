#pragma once

#include "base/line_reader.h"
#include "worker/data/csv_parser.h"
#include "worker/data/remarks.h"
#include "worker/data/table_header.h"

namespace congru {

// The rows of a CSV or TSV file, as people save them. A broken one is a UsageError with its line.
class TableReader {
 public:
  // The roles must outlive it.
  TableReader(const Path& path, const DataSpec& data, std::span<const ColumnRole> roles);

  // Passes over empty rows and repeats of the header. False at the end.
  bool next();
  bool has(std::size_t role) const { return header_.columns[role].has_value(); }
  void ignore(std::size_t role) { header_.columns[role].reset(); }
  // In quotes.
  std::string heading(std::size_t role) const;
  // It may be empty.
  std::string_view cell(std::size_t role) const;
  // It may not.
  std::string_view filled_cell(std::size_t role) const;

  // Of the present row, those that no role reads: each column's name and its cell.
  std::vector<std::pair<std::string_view, std::string_view>> unused_cells() const;

  const std::string& name() const { return lines_.name(); }
  // Where the row begins.
  Index line() const { return line_; }
  // Which columns were read, and what was passed over.
  void report(Remarks& remarks) const;

 private:
  bool read_row();

  std::span<const ColumnRole> roles_;
  TableHeader header_;
  LineReader lines_;
  CsvParser parser_;
  Index line_ = 0;
  Index rows_ = 0;
  Index empty_rows_ = 0;
  Index repeated_headers_ = 0;
};

}  // namespace congru
