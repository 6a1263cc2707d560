#pragma once

#include <span>
#include <string>
#include <vector>

#include "data/tables/table_reader.h"

namespace congru {

// Adds columns to the rows of a table, in the table's own format. A table of Arrow's becomes CSV.
class TableWriter {
 public:
  struct Cell {
    std::string text;
    bool is_number = false;
  };

  // A name that the table has already gets "new_" before it.
  TableWriter(const TableHeader& header, std::vector<std::string> added_names);

  // The header, if the table has one.
  void write_header(std::string_view spelling, std::string& out) const;
  // `spelling` is the row as the file has it, with as many cells as the header. It is copied as it is.
  void write_row(std::string_view spelling, std::span<const Cell> added, std::string& out);
  // As this table would spell a row of that one cell, under that name.
  std::string row_of(std::string_view name, std::string_view cell) const;
  // Of cells that come from a table with types, and so are kept from being formulas too.
  std::string row_of(std::span<const std::string> cells);
  void report(Remarks& remarks) const;

 private:
  std::string spell(std::string_view cell) const;
  std::string spell_as_text(const std::string& cell);

  TableForm form_;
  char separator_;
  bool quoting_;
  std::vector<std::string> names_;
  bool renamed_ = false;
  Index formulas_ = 0;
};

}  // namespace congru
