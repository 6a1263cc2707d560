#include "data/tables/column_choice.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <span>

#include "base/error.h"
#include "base/line_reader.h"
#include "data/text/unicode.h"

namespace congru {
namespace {

using Names = std::vector<std::string>;

bool is_number(const Column& column) { return std::holds_alternative<Index>(column); }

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
      if (name == nullptr && header_.form == TableForm::kJson)
        refuse(role, fmt::format("the fields of JSON are chosen by name, so the number {} cannot select one",
                                 spelt));
      // The shell takes the quotes off a list that is not inside other quotes.
      const bool meant_a_list = name != nullptr && name->find(',') != std::string::npos;
      columns.push_back(only_one(
          role, columns_given(header_.names, column),
          fmt::format(
              "there is no column {} for the {}{}", spelt, role.key,
              meant_a_list
                  ? fmt::format(" (for several, write --set 'data.columns.{}=[\"A\", \"B\"]')", role.key)
                  : "")));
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
                       header_.form == TableForm::kWithoutHeader ? "NUMBER"
                       : header_.form == TableForm::kJson        ? "NAME"
                                                                 : "NAME, or its number");
  }

  [[noreturn]] void refuse(const ColumnRole& role, const std::string& fault) const {
    throw MissingColumn(
        "{}: {}; the columns are {}. Choose the {}'s column with {}{}", where_, fault,
        list_of(shown_, columns_where(shown_, [](const std::string& name) { return !name.empty(); })),
        role.key, setting_for(role),
        header_.form == TableForm::kWithHeader ? "; if this line is data, add --set data.header=false" : "");
  }

  std::string where_;
  const TableHeader& header_;
  const Names& shown_;  // The names, or the first row's cells.
  const Columns& given_;
};

}  // namespace

std::string plain_name(std::string_view name) {
  std::string letters = folded(name);
  std::erase_if(letters,
                [](char letter) { return std::string_view(" _-.#").find(letter) != std::string_view::npos; });
  return letters;
}

bool is_usual_name(std::string_view name, const ColumnRole& role) {
  constexpr std::size_t kLongestName = 20;
  // Ids are not worth folding.
  if (name.size() > kLongestName || name.find_first_of("0123456789") != std::string_view::npos) return false;
  const std::string plain = plain_name(name);
  return std::ranges::count(role.usual_names, plain) + std::ranges::count(role.other_names, plain) > 0;
}

bool names_columns(const Names& names, const ColumnRoles& roles, const Columns& given) {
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
    return !role.required || (own != given.end() && std::ranges::all_of(own->second, is_number));
  });
}

bool any_numbered(const Columns& given) {
  return std::ranges::any_of(given,
                             [](const auto& entry) { return std::ranges::any_of(entry.second, is_number); });
}

std::vector<std::vector<Index>> choose_columns(const Path& path, const TableHeader& header,
                                               const Names& shown, const Columns& given,
                                               const ColumnRoles& roles) {
  return ColumnChooser(path, header, shown, given).choose(roles);
}

}  // namespace congru
