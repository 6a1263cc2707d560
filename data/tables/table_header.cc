#include "data/tables/table_header.h"

#include <fmt/format.h>
#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"
#include "base/line_reader.h"
#include "base/wording.h"
#include "data/tables/column_choice.h"
#include "data/tables/csv_parser.h"
#include "data/tables/json_row.h"
#include "job/values.h"

namespace congru {
namespace {

using Names = std::vector<std::string>;

// The first lines of a file that are not blank.
struct Opening {
  Names lines;
  std::vector<Index> numbers;
  // Why no more could be read. The rows before that line may still be of use.
  std::exception_ptr fault;
};

Opening opening_of(const Path& path, const std::string& encoding) {
  constexpr std::size_t kMostLines = 200;
  Opening opening;
  try {
    std::size_t bytes = 0;
    for (LineReader reader(path, encoding);
         opening.lines.size() < kMostLines && bytes < LineReader::kLongestLine && reader.next();) {
      if (stripped(reader.line()).empty()) continue;
      bytes += opening.lines.emplace_back(reader.line()).size();
      opening.numbers.push_back(reader.number());
    }
  } catch (const UsageError&) {
    if (opening.lines.empty()) throw;
    opening.fault = std::current_exception();
  }
  return opening;
}

// Those lines, cut at one separator.
struct Sample {
  char separator;
  std::vector<Names> rows;
  std::size_t usual_width = 0;  // Of those that have several cells...
  Index usual_rows = 0;         // ...and how many have it.
};

Names cells_of(std::string_view line, char separator) {
  CsvParser parser(separator, true);
  if (parser.feed(line) == CsvParser::State::kBroken) {
    parser = CsvParser(separator, false);
    parser.feed(line);
  }
  return {parser.cells().begin(), parser.cells().end()};
}

// The likeliest first.
std::vector<Sample> samples_of(const Names& lines) {
  std::vector<Sample> samples{{'\t'}, {';'}, {','}, {'|'}};
  for (Sample& sample : samples) {
    std::map<std::size_t, Index> rows_of_width;
    for (const std::string& line : lines) {
      const std::size_t width = sample.rows.emplace_back(cells_of(line, sample.separator)).size();
      if (width < 2 || ++rows_of_width[width] <= sample.usual_rows) continue;
      sample.usual_width = width;
      sample.usual_rows = rows_of_width[width];
    }
  }
  std::ranges::stable_sort(samples, std::greater{}, &Sample::usual_rows);
  return samples;
}

std::string extension_of(const Path& path) {
  const Path name = ascii_lowercase(path.filename().string());
  return (name.extension() == ".gz" ? name.stem() : name).extension();
}

struct Place {
  const Sample* sample = nullptr;
  std::size_t row = 0;
};

ColumnRoles with_usual_names_only(ColumnRoles roles) {
  for (ColumnRole& role : roles) role.other_names.clear();
  return roles;
}

// A name alone on the first line. Only the usual names count, since a file of plain lines may begin with a
// word such as "question".
std::optional<Place> only_column(const std::vector<Sample>& samples, const ColumnRoles& roles,
                                 const Columns& given, char separator) {
  const Sample& sample = *std::ranges::find(samples, separator, &Sample::separator);
  const bool found = roles.size() == 1 && sample.rows[0].size() == 1 &&
                     has_columns(sample.rows[0], with_usual_names_only(roles), given);
  return found ? std::optional(Place{&sample, 0}) : std::nullopt;
}

std::optional<Place> row_with_names(const std::vector<Sample>& samples, const ColumnRoles& roles,
                                    const Columns& given, const Path& path) {
  if (all_numbered(roles, given)) return std::nullopt;
  if (const auto place = only_column(samples, roles, given, extension_of(path) == ".csv" ? ',' : '\t'))
    return place;
  for (std::size_t row = 0; row < samples.front().rows.size(); ++row) {
    for (const Sample& sample : samples) {
      if (sample.rows[row].size() > 1 && has_columns(sample.rows[row], roles, given))
        return Place{&sample, row};
    }
  }
  return std::nullopt;
}

std::optional<Place> first_full_row(const Sample& sample) {
  for (std::size_t row = 0; row < sample.rows.size(); ++row) {
    const Names& cells = sample.rows[row];
    if (cells.size() == sample.usual_width && std::ssize(cells) - std::ranges::count(cells, "") > 1)
      return Place{&sample, row};
  }
  return std::nullopt;
}

bool is_json_lines(const Path& path, const Opening& opening) {
  return is_named_as_json_lines(path) || extension_of(path) == ".json" ||
         is_json_object(opening.lines.front());
}

// A later line that is broken is refused when its turn comes.
Names json_names(const Path& path, const Opening& opening) {
  Names names;
  std::set<std::string> known;
  for (std::size_t at = 0; at < opening.lines.size() && (at == 0 || is_json_object(opening.lines[at]));
       ++at) {
    for (const JsonField& field : parse_json_row(opening.lines[at], path, opening.numbers[at])) {
      if (known.insert(field.name).second) names.push_back(field.name);
    }
  }
  return names;
}

// `shown` gets what a message calls the columns.
TableHeader delimited_header(const Path& path, const Opening& opening, const DataSpec& data,
                             const ColumnRoles& roles, Names& shown) {
  const std::vector<Sample> samples = samples_of(opening.lines);
  if (!data.header) {
    const Sample& sample = samples.front();
    // A title has one cell. A wider row is data, even if it is broken.
    const auto is_data = [](const Names& cells) {
      return std::ssize(cells) - std::ranges::count(cells, "") > 1;
    };
    const auto first =
        static_cast<std::size_t>(std::ranges::find_if(sample.rows, is_data) - sample.rows.begin()) %
        sample.rows.size();
    shown = sample.rows[first];
    shown.resize(std::max<std::size_t>(1, sample.usual_width));
    return {.form = TableForm::kWithoutHeader,
            .separator = sample.separator,
            .line = opening.numbers[first],
            .lines_above = static_cast<Index>(first),
            .names = Names(shown.size()),
            .first_row_has_names = has_columns(shown, roles, {})};
  }
  std::optional<Place> place = row_with_names(samples, roles, data.columns, path);
  if (!place) place = row_with_names(samples, roles, {}, path);
  const bool named = place.has_value();
  if (!place && opening.fault && !all_numbered(roles, data.columns)) std::rethrow_exception(opening.fault);
  if (!place) place = first_full_row(samples.front());
  if (!place) {
    throw UsageError(
        "{}:{}: this is not a table; it needs a header such as \"{},{}\", and commas, semicolons or tabs "
        "between the columns",
        path.string(), opening.numbers.front(), roles[0].key, roles.size() > 1 ? roles[1].key : "id");
  }
  shown = place->sample->rows[place->row];
  return {.separator = place->sample->separator,
          .line = opening.numbers[place->row],
          .lines_above = static_cast<Index>(place->row),
          .names = shown,
          .taken_by_position = !named};
}

}  // namespace

std::string TableHeader::heading(Index column) const {
  return names[column].empty() ? fmt::format("column {}", column + 1) : excerpt(names[column]);
}

bool is_named_as_json_lines(const Path& path) {
  return extension_of(path) == ".jsonl" || extension_of(path) == ".ndjson";
}

bool is_named_as_json(const Path& path) { return extension_of(path) == ".json"; }

bool is_named_as_table(const Path& path) {
  return extension_of(path) == ".csv" || extension_of(path) == ".tsv" || is_named_as_json_lines(path);
}

TableHeader find_header(const Path& path, const DataSpec& data, const ColumnRoles& roles) {
  const Opening opening = opening_of(path, data.encoding);
  if (opening.lines.empty()) throw UsageError("{} is empty; name a file that holds a table", path.string());
  Names shown;
  TableHeader header;
  if (is_json_lines(path, opening)) {
    shown = json_names(path, opening);
    header = {.form = TableForm::kJsonLines, .line = opening.numbers[0], .names = shown};
  } else {
    header = delimited_header(path, opening, data, roles, shown);
  }
  if (std::ssize(header.names) > kMostColumns) {
    throw UsageError("{}:{}: the table has {}, and Congru reads up to {}; keep only those that you need",
                     path.string(), header.line, counted(std::ssize(header.names), "column"),
                     with_separators(kMostColumns));
  }
  header.columns = choose_columns(path, header, shown, data.columns, roles);
  return header;
}

bool names_columns(const Path& path, const DataSpec& data, const ColumnRoles& roles) {
  const Opening opening = opening_of(path, data.encoding);
  if (opening.lines.empty()) return false;
  if (is_json_object(opening.lines.front()))
    return has_columns(json_names(path, opening), roles, data.columns);
  if (is_named_as_table(path))
    return row_with_names(samples_of(opening.lines), roles, data.columns, path).has_value();
  // Plain lines may begin with "Question, please". So rarer names count only if all rows are equally wide.
  const std::vector<Sample> all = samples_of(opening.lines);
  const bool regular = opening.lines.size() > 1 && all.front().usual_rows == std::ssize(opening.lines);
  return row_with_names(samples_of({opening.lines.front()}), regular ? roles : with_usual_names_only(roles),
                        data.columns, path)
      .has_value();
}

Columns numbers_as_names(const Path& path, const DataSpec& data, const ColumnRoles& roles) {
  if (!data.header || !any_numbered(data.columns)) return {};
  const TableHeader header = find_header(path, data, roles);
  Columns named = data.columns;
  for (auto& entry : named) {
    for (Column& column : entry.second) {
      const Index* number = std::get_if<Index>(&column);
      if (number == nullptr) continue;
      const std::string& name = header.names.at(*number - 1);
      if (name.empty() || std::ranges::count(header.names, name) > 1) return {};
      column = name;
    }
  }
  return named;
}

bool line_names_columns(const std::string& line, const Columns& given, const ColumnRoles& roles) {
  if (is_json_object(line)) return true;
  const std::vector<Sample> samples = samples_of({line});
  const std::optional<Place> place = row_with_names(samples, roles, given, "");
  return place && place->sample->rows[0].size() > 1;
}

}  // namespace congru
