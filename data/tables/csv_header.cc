#include "data/tables/csv_header.h"

#include <algorithm>
#include <map>

#include "base/line_reader.h"
#include "base/wording.h"
#include "data/tables/column_choice.h"
#include "data/tables/csv_parser.h"
#include "data/tables/formats.h"

namespace congru {
namespace {

using Names = std::vector<std::string>;

// More full rows than these above a header are no title.
constexpr std::size_t kMostTitleRows = 5;

Index filled(const Names& cells) { return std::ssize(cells) - std::ranges::count(cells, ""); }

// A file's first lines that are not blank, cut at one separator.
struct Sample {
  char separator;
  std::vector<Names> rows;
  std::size_t usual_width = 0;  // Of those that have several cells...
  Index usual_rows = 0;         // ...and how many have it.

  // Below any title, which has one cell.
  std::size_t first_row(bool of_usual_width) const {
    const auto fits = [&](const Names& cells) {
      return filled(cells) > 1 && (!of_usual_width || cells.size() == usual_width);
    };
    return std::ranges::find_if(rows, fits) - rows.begin();
  }
};

struct Place {
  const Sample* sample;
  std::size_t row;
};

struct Opening {
  Opening(const Path& path, const std::string& encoding) {
    constexpr std::size_t kMostLines = 200;
    try {
      std::size_t bytes = 0;
      for (LineReader reader(path, encoding);
           numbers.size() < kMostLines && bytes < LineReader::kLongestLine && reader.next();) {
        if (stripped(reader.line()).empty()) continue;
        bytes += reader.line().size();
        numbers.push_back(reader.number());
        for (Sample& sample : samples) sample.rows.push_back(cells_of(reader.line(), sample.separator));
      }
    } catch (const UsageError&) {
      if (numbers.empty()) throw;
      fault = std::current_exception();
    }
    if (numbers.empty()) throw UsageError("{} is empty; name a file that holds a table", path.string());
    for (Sample& sample : samples) {
      std::map<std::size_t, Index> rows_of_width;
      for (const Names& row : sample.rows) {
        if (row.size() < 2 || ++rows_of_width[row.size()] <= sample.usual_rows) continue;
        sample.usual_width = row.size();
        sample.usual_rows = rows_of_width[row.size()];
      }
    }
    std::ranges::stable_sort(samples, std::greater{}, &Sample::usual_rows);
  }

  // Among the first `rows`.
  std::optional<Place> row_with_names(const ColumnRoles& roles, const Columns& given,
                                      std::size_t rows) const {
    for (std::size_t row = 0; row < std::min(rows, numbers.size()); ++row) {
      for (const Sample& sample : samples) {
        if (sample.rows[row].size() > 1 && names_columns(sample.rows[row], roles, given))
          return Place{&sample, row};
      }
    }
    return std::nullopt;
  }

  // Where the columns go by number, a pair such as "question,answer" further down is data.
  std::optional<Place> header_above_numbers(const ColumnRoles& roles) const {
    const bool recurs = std::ranges::any_of(roles, &ColumnRole::recurs);
    return row_with_names(roles, {}, samples[0].first_row(true) + (recurs ? kMostTitleRows : 1));
  }

  std::optional<Place> named_header(const Path& path, const ColumnRoles& roles, const Columns& given) const {
    if (all_numbered(roles, given)) return header_above_numbers(roles);
    const Sample& alone =
        *std::ranges::find(samples, extension_of(path) == ".csv" ? ',' : '\t', &Sample::separator);
    if (roles.size() == 1 && alone.rows[0].size() == 1 && names_columns(alone.rows[0], roles, given))
      return Place{&alone, 0};
    const std::optional<Place> place = row_with_names(roles, given, numbers.size());
    return place ? place : row_with_names(roles, {}, numbers.size());
  }

  std::vector<Sample> samples{{'\t'}, {';'}, {','}, {'|'}};  // The likeliest first.
  std::vector<Index> numbers;
  std::exception_ptr fault;  // Why no more could be read. The rows before that line may still be of use.
};

}  // namespace

CsvHeader find_csv_header(const Path& path, const DataSpec& data, const ColumnRoles& roles) {
  const Opening opening(path, data.encoding);
  const std::optional<Place> named =
      data.header ? opening.named_header(path, roles, data.columns) : std::nullopt;
  const auto [sample, found] =
      named.value_or(Place{opening.samples.data(), opening.samples[0].first_row(data.header)});
  const std::size_t row = found % opening.numbers.size();
  if (data.header && !named && opening.fault && !all_numbered(roles, data.columns))
    std::rethrow_exception(opening.fault);
  if (data.header && row != found) {
    throw MissingColumn(
        "{}:{}: this is not a table; it needs a header such as \"{},{}\", and commas, semicolons or tabs "
        "between the columns",
        path.string(), opening.numbers[0], roles[0].key, roles.size() > 1 ? roles[1].key : "id");
  }
  Names shown = sample->rows[row];
  if (!data.header) shown.resize(std::max<std::size_t>(1, sample->usual_width));
  CsvHeader header{{.form = data.header ? TableForm::kWithHeader : TableForm::kWithoutHeader,
                    .separator = sample->separator,
                    .line = opening.numbers[row],
                    .names = data.header ? shown : Names(shown.size())},
                   static_cast<Index>(row),
                   data.header && !named};
  header.columns = choose_columns(path, header, shown, data.columns, roles);

  const std::string where = fmt::format("{}:{}", path.string(), header.line);
  const auto is_full = [&](const Names& cells) { return filled(cells) >= std::max<Index>(2, filled(shown)); };
  if (const std::size_t above = std::ranges::count_if(std::span(sample->rows).first(row), is_full);
      above > kMostTitleRows) {
    data.accepted.raise(Doubt::kHeader, fmt::format("{}: this line is the header, so the {} rows above it "
                                                    "would be lost; move it to the top, or delete them",
                                                    where, above));
  }
  if (!data.header && names_columns(shown, roles, {})) {
    data.accepted.raise(
        Doubt::kHeader,
        where + ": this line is taken for data, but looks like a header; add --set data.header=true");
  }
  return header;
}

bool has_csv_header(const Path& path, const DataSpec& data, const ColumnRoles& roles) {
  const Opening opening(path, data.encoding);
  if (opening.header_above_numbers(roles)) return true;
  const CsvHeader header = find_csv_header(path, data, roles);
  const auto role = std::ranges::find_if(roles, &ColumnRole::recurs) - roles.begin();
  const Index column = header.columns[role % std::ssize(roles)].front();
  const std::string& cell = header.names[column];
  if (role < std::ssize(roles)) {
    const auto has_it = [&](const Names& row) { return column < std::ssize(row) && row[column] == cell; };
    return std::ranges::count_if(opening.samples[0].rows, has_it) < 2;
  }
  if (std::ranges::count(cell, ' ') >= 3 ||
      std::ranges::any_of(std::array{".", "?", "!", "。", "？", "！"},
                          [&](const char* end) { return cell.ends_with(end); }))
    return false;
  throw UsageError(
      "{}:{}: {} may be a header or data; say which, with --set data.header=true or data.header=false",
      path.string(), header.line, excerpt(cell));
}

}  // namespace congru
