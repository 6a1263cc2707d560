#include "data/tables/formats.h"

#include <algorithm>
#include <fstream>

#include "base/wording.h"
#include "data/arrow/module.h"
#include "data/tables/column_choice.h"
#include "job/values.h"

namespace congru {

std::string extension_of(const Path& path) {
  const Path name = ascii_lowercase(path.filename().string());
  return (name.extension() == ".gz" ? name.stem() : name).extension();
}

bool is_arrow(const Path& path) {
  std::string ends(12, ' ');
  if (std::filesystem::is_regular_file(path))
    std::ifstream(path).read(ends.data(), 6).seekg(-6, std::ios::end).read(&ends[6], 6);
  // PARE is encrypted Parquet.
  const auto has = [&](std::string_view mark) { return ends.starts_with(mark) && ends.ends_with(mark); };
  return has("PAR1") || has("PARE") || has("ARROW1") || extension_of(path) == ".parquet";
}

bool is_named_as_json_lines(const Path& path) {
  return extension_of(path) == ".jsonl" || extension_of(path) == ".ndjson";
}

bool is_named_as_json(const Path& path) {
  return extension_of(path) == ".json" || is_named_as_json_lines(path);
}

bool is_table(const Path& path) {
  return extension_of(path) == ".csv" || extension_of(path) == ".tsv" || is_named_as_json(path) ||
         is_arrow(path);
}

std::unique_ptr<Rows> open_rows(const Path& path, const DataSpec& data, const ColumnRoles& roles) {
  constexpr Index kMostColumns = 100'000;
  std::unique_ptr<Rows> rows = is_arrow(path) ? open_arrow_rows(path, data.progress)
                               : is_named_as_json(path) || begins_as_json(path, data)
                                   ? open_json_rows(path, data)
                                   : open_csv_rows(path, data, roles);
  TableHeader& header = rows->header;
  if (std::ssize(header.names) > kMostColumns) {
    throw UsageError("{}:{}: the table has {}, and Congru reads up to {}; keep only those that you need",
                     path.string(), header.line, counted(std::ssize(header.names), "column"),
                     with_separators(kMostColumns));
  }
  if (header.columns.empty())
    header.columns = choose_columns(path, header, header.names, data.columns, roles);
  return rows;
}

bool has_columns(const Path& path, const DataSpec& data, const ColumnRoles& roles) {
  try {
    return open_rows(path, data, roles) != nullptr;
  } catch (const MissingColumn&) {
    return false;
  }
}

}  // namespace congru
