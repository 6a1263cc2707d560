#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/file.h"
#include "data/tables/times.h"
#include "job/job.h"

namespace congru {

enum class TableForm : std::uint8_t { kWithHeader, kWithoutHeader, kJson, kArrow };

struct TableHeader {
  TableForm form = TableForm::kWithHeader;
  char separator = ',';
  bool quoting = true;  // Whether quotes around a cell are not part of it.
  bool has_byte_order_mark = false;
  Index line = 0;  // Of the header, or else of the first row.
  // Empty texts without a header. That of a field inside another is "outer.inner".
  std::vector<std::string> names;
  std::vector<std::vector<Index>> columns;  // By role, from 0. None if an optional role is not there.
};

// The file is no table with the wanted columns.
class MissingColumn : public UsageError {
 public:
  using UsageError::UsageError;
};

// The rows of a table of any format. A broken one is a UsageError with its line. What a call returns is valid
// until the next row.
class Rows {
 public:
  virtual ~Rows() = default;

  // False at the end.
  virtual bool next() = 0;
  // With any blanks at its ends. It is empty for a null, and nothing if the row lacks the column.
  virtual std::optional<std::string_view> text(Index column) = 0;
  // The same, but a format may leave out those blanks if that is faster.
  virtual std::optional<std::string_view> quick_text(Index column) { return text(column); }
  // If the format says that the cell is a time or a number.
  virtual std::optional<SpeltTime> time(Index /*column*/) { return std::nullopt; }
  // If the cell is a list, which `text` then spells in brackets.
  virtual std::optional<std::vector<std::string>> list(Index /*column*/) { return std::nullopt; }
  // In a format of text: the row as the file spells it, or the header before the first row.
  virtual std::string spelling() const { return ""; }
  // What has been passed over, such as "2 empty rows".
  virtual std::vector<std::string> dropped() const { return {}; }

  TableHeader header;
  Index line = 0;  // Where the row begins, or its number in a format without lines.
};

}  // namespace congru
