#pragma once

#include <memory>

#include "data/remarks.h"
#include "data/tables/rows.h"

namespace congru {

// A table's cells by their roles. A broken row is a UsageError with its line.
class TableReader {
 public:
  TableReader(const Path& path, const DataSpec& data, ColumnRoles roles);

  // Otherwise a table without rows is a UsageError.
  void allow_no_rows() { may_be_empty_ = true; }
  // False at the end.
  bool next();
  bool has(std::size_t role) const { return !columns_[role].empty(); }
  void ignore(std::size_t role) { columns_[role].clear(); }
  // Without blanks at its ends. It may be empty. Several columns are joined by spaces, and then it is valid
  // until the next call.
  std::string_view cell(std::size_t role);
  // With those blanks, for positions that count them.
  std::string_view padded_cell(std::size_t role);
  // A label, an id or a time, which must be there. Programs write words such as NULL where it is not.
  std::string_view filled_cell(std::size_t role);

  // Of the present row, those of the first thousand that no role reads: each column's number from 0, and its
  // cell.
  std::vector<std::pair<Index, std::string>> unused_cells();
  Rows& rows() { return *rows_; }
  const TableHeader& header() const { return rows_->header; }
  Index first_column(std::size_t role) const { return columns_[role].front(); }

  // For messages. A column is named in quotes, or by its number.
  std::string heading(std::size_t role) const;
  std::string heading_of(Index column) const;
  const std::string& name() const { return name_; }
  Index line() const { return rows_->line; }
  std::string where() const { return fmt::format("{}:{}", name_, line()); }
  // Which columns were read, and what was passed over.
  void report(Remarks& remarks) const;

 private:
  std::string_view cell_in(Index column, std::size_t role);

  std::string name_;
  ColumnRoles roles_;
  Accepted accepted_;
  std::unique_ptr<Rows> rows_;
  std::vector<std::vector<Index>> columns_;
  std::string joined_;
  bool may_be_empty_ = false;
  Index count_ = 0;
};

// As programs write a value that is not there.
bool means_missing(std::string_view cell);

}  // namespace congru
