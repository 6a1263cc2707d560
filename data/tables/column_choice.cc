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

// `given` is one of data.columns, or null for the role's usual names. An optional role may find none.
std::optional<Index> one_column(const std::string& where, const TableHeader& header, const Names& shown,
                                const ColumnRole& role, const Column* given, const Columns& all_given) {
  const bool has_names = header.form != TableForm::kWithoutHeader;
  const bool has_order = header.form != TableForm::kJson;
  const auto* name = std::get_if<std::string>(given);
  const std::vector<Index> found = given == nullptr
                                       ? has_names || role.usual_number == 0
                                             ? columns_by_usual_names(header.names, role, all_given)
                                             : columns_given(header.names, role.usual_number)
                                   : name != nullptr || has_order ? columns_given(header.names, *given)
                                                                  : std::vector<Index>{};
  if (!role.required && (name != nullptr ? plain_name(*name) == "none" : given == nullptr && found.empty()))
    return std::nullopt;
  if (found.size() == 1) return found.front();
  const std::string setting = fmt::format(
      "--set data.columns.{}={}{}", role.key, has_names ? "NAME" : "NUMBER",
      role.joins ? fmt::format(R"(, or several with --set 'data.columns.{}=["A", "B"]')", role.key) : "");
  if (!found.empty())
    throw UsageError("{}: the {} could be in {}; choose one with {}", where, role.key, list_of(shown, found),
                     setting);
  throw MissingColumn(
      "{}: {}; the columns are {}. Choose the {}'s column with {}{}", where,
      given != nullptr
          ? fmt::format("there is no column {} for the {}",
                        name != nullptr ? excerpt(*name) : std::to_string(std::get<Index>(*given)), role.key)
      : has_names ? fmt::format("no column is named like \"{}\"", role.usual_names.front())
                  : "it has no header",
      list_of(shown, columns_where(shown, [](const std::string& own) { return !own.empty(); })), role.key,
      setting,
      header.form == TableForm::kWithHeader ? "; if this line is data, add --set data.header=false"
      : has_order                           ? ""
                  : R"(; each row must be an object, as pandas writes with orient="records")");
}

}  // namespace

ColumnRole text_column() {
  return {.key = "text",
          .usual_names = {"text", "texts"},
          .other_names = {"sentence", "content", "body", "message", "review", "reviewtext", "comment",
                          "commenttext", "question", "tweet", "document", "utterance", "query", "description",
                          "title", "headline"},
          .joins = true};
}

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
  const std::string where = fmt::format("{}:{}", path.string(), header.line);
  std::vector<std::vector<Index>> all(roles.size());
  std::map<Index, std::string_view> role_of_column;
  for (std::size_t role = 0; role < roles.size(); ++role) {
    const auto own = given.find(roles[role].key);
    for (std::size_t at = 0; at < (own == given.end() ? 1 : own->second.size()); ++at) {
      const auto column = one_column(where, header, shown, roles[role],
                                     own == given.end() ? nullptr : &own->second[at], given);
      if (!column) continue;
      if (const auto [other, added] = role_of_column.emplace(*column, roles[role].key); !added) {
        throw UsageError("{}: the {} and the {} are both in {}; correct data.columns", where, other->second,
                         roles[role].key, list_of(shown, {*column}));
      }
      all[role].push_back(*column);
    }
  }
  return all;
}

}  // namespace congru
