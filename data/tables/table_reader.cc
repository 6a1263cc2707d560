#include "data/tables/table_reader.h"

#include <fmt/ranges.h>
#include <algorithm>

#include "base/line_reader.h"
#include "base/wording.h"
#include "data/tables/formats.h"

namespace congru {

bool means_missing(std::string_view cell) {
  constexpr std::array<std::string_view, 11> kWords{"NA",   "N/A",  "#N/A", "<NA>", "NaN", "nan",
                                                    "NULL", "null", "None", "NaT",  "\\N"};
  return cell.size() <= 4 && cell.find_first_of("Nn") <= 1 && std::ranges::count(kWords, cell) > 0;
}

TableReader::TableReader(const Path& path, const DataSpec& data, ColumnRoles roles)
    : name_(path),
      roles_(std::move(roles)),
      accepted_(data.accepted),
      rows_(open_rows(path, data, roles_)),
      columns_(rows_->header.columns) {}

bool TableReader::next() {
  if (rows_->next()) return ++count_ > 0;
  if (count_ > 0 || may_be_empty_) return false;
  throw UsageError("{}:{}: there are no rows{}; add them", name_, header().line,
                   header().form == TableForm::kWithHeader ? " below this header" : "");
}

std::string_view TableReader::cell_in(Index column, std::size_t role) {
  const std::optional<std::string_view> text = rows_->quick_text(column);
  const bool is_object = header().form == TableForm::kJson;
  const auto is_there = [&](Index other) { return rows_->quick_text(other).has_value(); };
  if (!text && !(is_object && std::ranges::any_of(columns_[role], is_there))) {
    throw UsageError(
        "{}: the {} is missing, since {}", where(), roles_[role].key,
        is_object ? fmt::format("the object has no field {}; add it, or delete the line", heading(role))
                  : fmt::format("the row ends before column {}; complete or delete the row, or put a cell "
                                "that goes over several lines in quotes",
                                column + 1));
  }
  if (text && text->starts_with('[') && rows_->list(column))
    throw UsageError("{}: {} is a list; give the {} as one text or number", where(), heading_of(column),
                     roles_[role].key);
  return stripped(text.value_or(""));
}

std::string_view TableReader::cell(std::size_t role) {
  if (columns_[role].size() == 1) return cell_in(columns_[role].front(), role);
  joined_.clear();
  for (const Index column : columns_[role]) {
    const std::string_view part = cell_in(column, role);
    (joined_ += joined_.empty() || part.empty() ? "" : " ") += part;
  }
  return joined_;
}

std::string_view TableReader::padded_cell(std::size_t role) {
  const std::string_view bare = cell(role);
  return columns_[role].size() == 1 ? rows_->text(columns_[role].front()).value_or(bare) : bare;
}

std::string_view TableReader::filled_cell(std::size_t role) {
  for (const Index column : columns_[role]) {
    const std::string_view text = cell_in(column, role);
    if (!text.empty() && (!means_missing(text) || accepted_.has(Doubt::kMissing))) continue;
    const std::string fault =
        fmt::format("{}: the {} is missing from {}{}; fill it in, or delete the row", where(),
                    roles_[role].key, heading_of(column), text.empty() ? "" : ", which has " + excerpt(text));
    if (text.empty()) throw UsageError("{}", fault);
    accepted_.raise(Doubt::kMissing, fault);
  }
  return cell(role);
}

std::vector<std::pair<Index, std::string>> TableReader::unused_cells() {
  constexpr Index kMostLookedAt = 1000;
  std::vector<std::pair<Index, std::string>> unused;
  for (Index column = 0; column < std::min(kMostLookedAt, std::ssize(header().names)); ++column) {
    const auto reads_it = [&](const std::vector<Index>& own) { return std::ranges::count(own, column) > 0; };
    try {
      if (std::ranges::none_of(columns_, reads_it))
        unused.emplace_back(column, stripped(rows_->quick_text(column).value_or("")));
    } catch (const UsageError&) {
      // Nobody has asked for that column.
    }
  }
  return unused;
}

std::string TableReader::heading_of(Index column) const {
  return header().names[column].empty() ? fmt::format("column {}", column + 1)
                                        : excerpt(header().names[column]);
}

std::string TableReader::heading(std::size_t role) const {
  std::vector<std::string> headings;
  for (const Index column : columns_[role]) headings.push_back(heading_of(column));
  return fmt::to_string(fmt::join(headings, " + "));
}

void TableReader::report(Remarks& remarks) const {
  std::vector<std::string> columns;
  for (std::size_t role = 0; role < roles_.size(); ++role) {
    if (has(role)) columns.push_back(fmt::format("the {} from {}", roles_[role].key, heading(role)));
  }
  const std::vector<std::string> dropped = rows_->dropped();
  remarks.notes.push_back(fmt::format("{}: {}, with {}{}", Path(name_).filename().string(),
                                      counted(count_, "row"), listed(columns),
                                      dropped.empty() ? "" : "; dropped " + listed(dropped)));
}

}  // namespace congru
