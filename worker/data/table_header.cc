#include "worker/data/table_header.h"

#include <fmt/format.h>
#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "base/error.h"
#include "base/line_reader.h"
#include "base/wording.h"
#include "job/values.h"
#include "worker/data/csv_parser.h"
#include "worker/data/json_row.h"
#include "worker/data/unicode.h"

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

template <class Matches>
std::vector<Index> columns_where(const Names& names, const Matches& matches) {
  std::vector<Index> found;
  for (Index column = 0; column < std::ssize(names); ++column) {
    if (matches(names[column])) found.push_back(column);
  }
  return found;
}

std::vector<Index> columns_given(const Names& names, const Column& given) {
  if (const auto* number = std::get_if<Index>(&given))
    return *number <= std::ssize(names) ? std::vector{*number - 1} : std::vector<Index>{};
  const auto& wanted = std::get<std::string>(given);
  const auto exact = columns_where(names, [&](const std::string& name) { return name == stripped(wanted); });
  return !exact.empty() ? exact : columns_where(names, [&](const std::string& name) {
    return plain_name(name) == plain_name(wanted);
  });
}

std::vector<Index> columns_by_usual_names(const Names& names, const ColumnRole& role, const Columns& given) {
  for (const auto* list : {&role.usual_names, &role.other_names}) {
    auto found = columns_where(
        names, [&](const std::string& name) { return std::ranges::count(*list, plain_name(name)) > 0; });
    if (found.empty()) continue;
    for (const auto& other : given) {
      for (const Column& column : other.second) {
        for (const Index taken : columns_given(names, column)) std::erase(found, taken);
      }
    }
    if (!found.empty()) return found;
  }
  return {};
}

bool has_columns(const Names& names, const ColumnRoles& roles, const Columns& given) {
  return std::ranges::all_of(roles, [&](const ColumnRole& role) {
    if (!role.required) return true;
    const auto own = given.find(role.key);
    if (own == given.end()) return !columns_by_usual_names(names, role, given).empty();
    return std::ranges::none_of(own->second,
                                [&](const Column& column) { return columns_given(names, column).empty(); });
  });
}

bool all_numbered(const ColumnRoles& roles, const Columns& given) {
  return std::ranges::all_of(roles, [&](const ColumnRole& role) {
    const auto own = given.find(role.key);
    const auto is_number = [](const Column& column) { return std::holds_alternative<Index>(column); };
    return !role.required || (own != given.end() && std::ranges::all_of(own->second, is_number));
  });
}

struct Place {
  const Sample* sample = nullptr;
  std::size_t row = 0;
};

// A name alone on the first line. Only the usual names count, since a file of plain lines may begin with a
// word such as "question".
std::optional<Place> only_column(const std::vector<Sample>& samples, ColumnRoles roles, const Columns& given,
                                 char separator) {
  const Sample& sample = *std::ranges::find(samples, separator, &Sample::separator);
  for (ColumnRole& role : roles) role.other_names.clear();
  const bool found =
      roles.size() == 1 && sample.rows[0].size() == 1 && has_columns(sample.rows[0], roles, given);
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

std::string list_of(const Names& names, const std::vector<Index>& columns) {
  constexpr std::size_t kMostListed = 40;
  Names entries;
  for (const Index column : std::span(columns).first(std::min(columns.size(), kMostListed)))
    entries.push_back(fmt::format("{} ({})", excerpt(names[column]), column + 1));
  return fmt::format("{}{}", fmt::join(entries, ", "), columns.size() > kMostListed ? ", ..." : "");
}

// Chooses each role's columns in a header, or refuses.
class ColumnChooser {
 public:
  ColumnChooser(const Path& path, const TableHeader& header, const Names& shown, const Columns& given)
      : where_(fmt::format("{}:{}", path.string(), header.line)),
        header_(header),
        shown_(shown),
        given_(given) {}

  std::vector<std::vector<Index>> choose(const ColumnRoles& roles) const {
    std::vector<std::vector<Index>> all;
    std::map<Index, std::string_view> role_of_column;
    for (const ColumnRole& role : roles) {
      for (const Index column : all.emplace_back(columns_of(role))) {
        if (const auto [other, added] = role_of_column.emplace(column, role.key); !added) {
          throw UsageError("{}: the {} and the {} are both in {}; correct data.columns", where_,
                           other->second, role.key, list_of(shown_, {column}));
        }
      }
    }
    return all;
  }

 private:
  std::vector<Index> columns_of(const ColumnRole& role) const {
    const auto own = given_.find(role.key);
    if (own == given_.end()) return usual_columns_of(role);
    std::vector<Index> columns;
    for (const Column& column : own->second) {
      const auto* name = std::get_if<std::string>(&column);
      if (!role.required && name != nullptr && plain_name(*name) == "none") return {};
      const std::string spelt = name != nullptr ? excerpt(*name) : std::to_string(std::get<Index>(column));
      if (name == nullptr && header_.form == TableForm::kJsonLines)
        refuse(role, fmt::format("the fields of JSON Lines go by name, so {} means none", spelt));
      columns.push_back(only_one(role, columns_given(header_.names, column),
                                 fmt::format("there is no column {} for the {}", spelt, role.key)));
    }
    return columns;
  }

  std::vector<Index> usual_columns_of(const ColumnRole& role) const {
    const bool by_number = header_.form == TableForm::kWithoutHeader;
    std::vector<Index> found = columns_by_usual_names(header_.names, role, given_);
    if (by_number && role.usual_number > 0) found = columns_given(header_.names, role.usual_number);
    if (found.empty() && !role.required) return {};
    return {only_one(role, found,
                     by_number ? fmt::format("without a header, the {}'s column must be given", role.key)
                               : fmt::format("no column is named like \"{}\"", role.usual_names.front()))};
  }

  Index only_one(const ColumnRole& role, const std::vector<Index>& found,
                 const std::string& if_missing) const {
    if (found.empty()) refuse(role, if_missing);
    if (found.size() == 1) return found.front();
    const bool joins = role.key == "text" || role.key == "source";
    throw UsageError(
        "{}: the {} could be in {}; choose one with {}{}", where_, role.key, list_of(shown_, found),
        setting_for(role),
        joins ? fmt::format(", or all with --set 'data.columns.{}=[\"NAME\", \"NAME\"]'", role.key) : "");
  }

  std::string setting_for(const ColumnRole& role) const {
    return fmt::format("--set data.columns.{}={}", role.key,
                       header_.form == TableForm::kWithHeader  ? "NAME, or its number"
                       : header_.form == TableForm::kJsonLines ? "NAME"
                                                               : "NUMBER");
  }

  [[noreturn]] void refuse(const ColumnRole& role, const std::string& fault) const {
    throw UsageError(
        "{}: {}; the columns are {}. Choose the {}'s with {}{}", where_, fault,
        list_of(shown_, columns_where(shown_, [](const std::string& name) { return !name.empty(); })),
        role.key, setting_for(role),
        header_.form == TableForm::kWithHeader ? "; if this line is data, add --set data.header=false" : "");
  }

  std::string where_;
  const TableHeader& header_;
  const Names& shown_;  // The names, or the first row's cells.
  const Columns& given_;
};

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
    shown = sample.rows[0];
    shown.resize(std::max<std::size_t>(1, sample.usual_width));
    return {.form = TableForm::kWithoutHeader,
            .separator = sample.separator,
            .line = opening.numbers[0],
            .names = Names(shown.size()),
            .form_in_doubt = has_columns(shown, roles, {})};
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
          .form_in_doubt = !named};
}

}  // namespace

std::string TableHeader::heading(Index column) const {
  return names[column].empty() ? fmt::format("column {}", column + 1) : excerpt(names[column]);
}

bool is_named_as_json_lines(const Path& path) {
  return extension_of(path) == ".jsonl" || extension_of(path) == ".ndjson";
}

bool is_named_as_table(const Path& path) {
  return extension_of(path) == ".csv" || extension_of(path) == ".tsv" || is_named_as_json_lines(path);
}

std::string plain_name(std::string_view name) {
  std::string letters = folded(name);
  std::erase_if(letters,
                [](char letter) { return std::string_view(" _-.#").find(letter) != std::string_view::npos; });
  return letters;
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
  header.columns = ColumnChooser(path, header, shown, data.columns).choose(roles);
  return header;
}

bool names_columns(const Path& path, const DataSpec& data, const ColumnRoles& roles) {
  Opening opening = opening_of(path, data.encoding);
  if (opening.lines.empty()) return false;
  if (is_json_object(opening.lines.front()))
    return has_columns(json_names(path, opening), roles, data.columns);
  if (!is_named_as_table(path)) opening.lines.resize(1);
  return row_with_names(samples_of(opening.lines), roles, data.columns, path).has_value();
}

bool line_names_columns(const std::string& line, const Columns& given, const ColumnRoles& roles) {
  const std::vector<Sample> samples = samples_of({line});
  const std::optional<Place> place = row_with_names(samples, roles, given, "");
  return place && place->sample->rows[0].size() > 1;
}

}  // namespace congru
