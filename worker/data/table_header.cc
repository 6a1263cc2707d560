#include "worker/data/table_header.h"

#include <fmt/format.h>
#include <algorithm>
#include <cctype>
#include <map>

#include "base/error.h"
#include "base/line_reader.h"
#include "worker/data/csv_parser.h"

namespace congru {
namespace {

using Names = std::vector<std::string>;
using Columns = decltype(DataSpec::columns);

constexpr std::size_t kSampleLines = 200;

// The first lines of a file, cut at one separator.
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

std::string plain(std::string_view name) {
  std::string letters;
  for (const char letter : name) {
    if (std::string_view(" _-.#").find(letter) == std::string_view::npos)
      letters += static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return letters;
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
  return !exact.empty()
             ? exact
             : columns_where(names, [&](const std::string& name) { return plain(name) == plain(wanted); });
}

std::vector<Index> columns_for(const Names& names, const ColumnRole& role, const Columns& given) {
  if (const auto own = given.find(role.key); own != given.end()) return columns_given(names, own->second);
  for (const auto* list : {&role.usual_names, &role.other_names}) {
    auto found = columns_where(
        names, [&](const std::string& name) { return std::ranges::count(*list, plain(name)) > 0; });
    for (const auto& other : given) {
      for (const Index taken : columns_given(names, other.second)) std::erase(found, taken);
    }
    if (!found.empty()) return found;
  }
  return {};
}

bool is_numbered(const ColumnRole& role, const Columns& given) {
  const auto own = given.find(role.key);
  return own != given.end() && std::holds_alternative<Index>(own->second);
}

struct Place {
  const Sample* sample = nullptr;
  std::size_t row = 0;
};

std::optional<Place> row_with_names(const std::vector<Sample>& samples, std::span<const ColumnRole> roles,
                                    const Columns& given) {
  if (std::ranges::all_of(roles,
                          [&](const ColumnRole& role) { return !role.required || is_numbered(role, given); }))
    return std::nullopt;
  for (std::size_t row = 0; row < samples.front().rows.size(); ++row) {
    for (const Sample& sample : samples) {
      const auto is_there = [&](const ColumnRole& role) {
        return !role.required || !columns_for(sample.rows[row], role, given).empty();
      };
      if (sample.rows[row].size() > 1 && std::ranges::all_of(roles, is_there)) return Place{&sample, row};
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

std::optional<Index> choose_column(const std::string& where, const Names& names, const ColumnRole& role,
                                   const Columns& given) {
  const auto own = given.find(role.key);
  const bool named = own != given.end() && !is_numbered(role, given);
  if (!role.required && named && plain(std::get<std::string>(own->second)) == "none") return std::nullopt;
  const std::vector<Index> found = columns_for(names, role, given);
  if (found.size() == 1) return found.front();
  if (found.empty() && !role.required && own == given.end()) return std::nullopt;

  const std::string fix = fmt::format("--set data.columns.{}=NAME, or its number", role.key);
  if (!found.empty())
    throw UsageError("{}: the {} could be in {}; choose one with {}", where, role.key, list_of(names, found),
                     fix);
  std::string missing = fmt::format("no column is named like \"{}\"", role.usual_names.front());
  if (own != given.end()) {
    missing = fmt::format(
        "there is no column {} for the {}",
        named ? excerpt(std::get<std::string>(own->second)) : std::to_string(std::get<Index>(own->second)),
        role.key);
  }
  throw UsageError(
      "{}: {}; the columns are {}. Choose the {}'s with {}; if this line is data, put a header above it",
      where, missing,
      list_of(names, columns_where(names, [](const std::string& name) { return !name.empty(); })), role.key,
      fix);
}

}  // namespace

TableHeader find_header(const Path& path, const DataSpec& data, std::span<const ColumnRole> roles) {
  Names lines;
  std::vector<Index> numbers;
  for (LineReader reader(path, data.encoding); lines.size() < kSampleLines && reader.next();) {
    if (stripped(reader.line()).empty()) continue;
    lines.push_back(reader.line());
    numbers.push_back(reader.number());
  }
  if (lines.empty()) throw UsageError("{} is empty; name a file that holds a table", path.string());

  const std::vector<Sample> samples = samples_of(lines);
  std::optional<Place> place = row_with_names(samples, roles, data.columns);
  if (!place) place = row_with_names(samples, roles, {});
  if (!place) place = first_full_row(samples.front());
  if (!place) {
    throw UsageError(
        "{}:{}: this is not a table; it needs a header such as \"{},{}\", and commas, semicolons or tabs "
        "between the columns",
        path.string(), numbers.front(), roles[0].key, roles[1].key);
  }
  TableHeader header{place->sample->separator, numbers[place->row], static_cast<Index>(place->row),
                     place->sample->rows[place->row]};
  const std::string where = fmt::format("{}:{}", path.string(), header.line);
  for (const ColumnRole& role : roles) {
    const std::optional<Index> column = choose_column(where, header.names, role, data.columns);
    if (const auto other = std::ranges::find(header.columns, column);
        column && other != header.columns.end()) {
      throw UsageError("{}: the {} and the {} are both in {}; correct data.columns", where,
                       roles[other - header.columns.begin()].key, role.key, list_of(header.names, {*column}));
    }
    header.columns.push_back(column);
  }
  return header;
}

}  // namespace congru
