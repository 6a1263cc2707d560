#pragma once

#include <span>
#include <string>
#include <vector>

#include "data/tables/table_reader.h"

namespace congru {

// Adds columns to the rows of a table, in the table's own format.
class TableWriter {
 public:
  struct Cell {
    std::string text;
    bool is_number = false;
  };

  // A name that the table has already gets "new_" before it. Without `quoting`, no quote is special.
  TableWriter(const TableHeader& header, bool quoting, std::vector<std::string> added_names);

  // The header, if the table has one.
  void write_header(std::string_view spelling, std::string& out) const;
  // `spelling` is the row as the file has it, with as many cells as the header. It is copied as it is.
  void write_row(std::string_view spelling, std::span<const Cell> added, std::string& out);
  // As this table would spell a row of that one cell, under that name.
  std::string row_of(std::string_view name, std::string_view cell) const;
  void report(Remarks& remarks) const;

 private:
  std::string spell(std::string_view cell) const;

  TableForm form_;
  char separator_;
  bool quoting_;
  std::vector<std::string> names_;
  bool renamed_ = false;
  Index formulas_ = 0;
};

// The present row's spelling, with empty cells added or taken off until it is as wide as the header.
std::string full_row(const TableReader& table);

}  // namespace congru
