#include "job/values.h"

#include <fmt/ranges.h>
#include <glob.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <memory>
#include <optional>
#include <sstream>

#include "base/error.h"
#include "job/run_files.h"

namespace congru {
namespace {

namespace fs = std::filesystem;

std::optional<double> number_in(const Value& value) {
  if (const auto* integer = std::get_if<Index>(&value.content)) return static_cast<double>(*integer);
  if (const auto* number = std::get_if<double>(&value.content)) return *number;
  return std::nullopt;
}

Setting inside(const Setting& outer, std::string key, const Value& value) {
  return {std::move(key), value, value.origin.empty() ? outer.origin : value.origin, outer.folder};
}

std::vector<Path> matches_of(const Path& folder, const Path& pattern) {
  std::string literal_folder;
  for (const char letter : folder.string()) {
    if (std::string_view("*?[\\").find(letter) != std::string_view::npos) literal_folder += '\\';
    literal_folder += letter;
  }
  glob_t found{};
  ::glob((literal_folder / pattern).c_str(), GLOB_NOSORT, nullptr, &found);
  const std::unique_ptr<glob_t, void (*)(glob_t*)> release(&found, ::globfree);
  std::vector<Path> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  std::ranges::sort(paths, {}, [](const Path& path) { return path.native(); });
  return paths;
}

std::string existing_file(const Setting& setting, const Path& path) {
  if (fs::is_directory(path)) {
    throw UsageError(
        "{}: {} is a folder; name its files, or a pattern such as {}", setting.origin,
        path.lexically_normal().string(),
        (path / (path.extension() == ".parquet" ? "*.parquet" : "*.txt")).lexically_normal().string());
  }
  if (!fs::is_regular_file(path)) {
    throw UsageError("{}: {} is not a regular file, and a run must be able to read it again; save it as one",
                     setting.origin, path.string());
  }
  return fs::canonical(path.parent_path()) / path.filename();
}

}  // namespace

void refuse(const Setting& setting, std::string_view wanted) {
  const std::string& given = setting.value.spelling;
  throw UsageError("{}: {} is {}, but it must be {}", setting.origin, setting.key,
                   given.empty() ? "empty" : given, wanted);
}

std::vector<Setting> items_of(const Setting& setting) {
  const auto* values = std::get_if<std::vector<Value>>(&setting.value.content);
  if (values == nullptr) return {setting};
  std::vector<Setting> items;
  for (const Value& value : *values) items.push_back(inside(setting, setting.key, value));
  return items;
}

std::vector<Setting> fields_of(const Setting& table) {
  const auto* given = std::get_if<std::vector<Setting>>(&table.value.content);
  if (given == nullptr)
    refuse(table, table.key == "rules" ? "a table, such as { tasks = [\"server/*\"] }"
                                       : "a table, such as { name = \"a\" }");
  std::vector<Setting> fields;
  for (const Setting& field : *given)
    fields.push_back(inside(table, table.key + "." + field.key, field.value));
  return fields;
}

Index read_bytes(const Setting& setting) {
  const auto* text = std::get_if<std::string>(&setting.value.content);
  std::istringstream words(text == nullptr ? "" : ascii_lowercase(*text));
  double amount = 0;
  std::string unit;
  words >> amount >> unit;
  // "G" alone means GiB, as in Slurm. A number without a unit is ambiguous, and is refused.
  const std::size_t power = std::string_view("bkmgt").find(unit.empty() ? '?' : unit.front());
  const std::string rest = unit.empty() ? "" : unit.substr(1);
  const bool known = power != std::string_view::npos &&
                     (rest.empty() || (power > 0 && (rest == "b" || rest == "i" || rest == "ib")));
  const double bytes = known ? amount * std::pow(rest == "b" ? 1000 : 1024, power) : 0;
  if (bytes < 1 || bytes > 0x1p50 || words >> unit)
    refuse(setting, R"(a size with its unit, such as "64 GiB")");
  return static_cast<Index>(bytes);
}

std::string ascii_lowercase(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lower;
}

bool is_none(const Setting& setting) {
  const auto* text = std::get_if<std::string>(&setting.value.content);
  return text != nullptr && ascii_lowercase(*text) == "none";
}

bool read_flag(const Setting& setting) {
  const auto* flag = std::get_if<bool>(&setting.value.content);
  if (flag == nullptr) refuse(setting, "true or false, in small letters and without quotes");
  return *flag;
}

Index read_integer(const Setting& setting, Index lowest, Index highest) {
  const std::optional<double> number = number_in(setting.value);
  if (!number || *number != std::floor(*number) || *number < static_cast<double>(lowest) ||
      *number > static_cast<double>(highest)) {
    refuse(setting, fmt::format("a whole number from {} to {}{}", lowest, highest,
                                number || setting.typed ? "" : ", without quotes"));
  }
  return static_cast<Index>(*number);
}

double read_number(const Setting& setting, Bounds bounds) {
  const std::optional<double> number = number_in(setting.value);
  const bool within = number && *number >= bounds.lowest &&
                      (bounds.highest_allowed ? *number <= bounds.highest : *number < bounds.highest);
  if (!within) {
    refuse(setting,
           fmt::format("a number from {} to {}{}{}", bounds.lowest, bounds.highest_allowed ? "" : "below ",
                       bounds.highest, number ? "" : ", written like 0.5 or 1e-3"));
  }
  return *number;
}

std::string read_text(const Setting& setting) {
  const auto* text = std::get_if<std::string>(&setting.value.content);
  // On the command line, a name such as 2024 is still a name.
  if (text == nullptr && setting.typed) return setting.value.spelling;
  if (text == nullptr || text->empty() || text->find('\0') != std::string::npos)
    refuse(setting, "a name in quotes");
  return *text;
}

std::size_t read_choice(const Setting& setting, std::span<const std::string_view> names) {
  const auto* text = std::get_if<std::string>(&setting.value.content);
  const auto found = std::ranges::find(names, text == nullptr ? "" : ascii_lowercase(*text));
  if (found == names.end()) {
    refuse(setting, fmt::format("{}\"{}\"", names.size() > 1 ? "one of " : "", fmt::join(names, "\", \"")));
  }
  return found - names.begin();
}

std::vector<Index> read_ordinals(const Setting& setting) {
  constexpr Index kHighestOrdinal = 1023;
  std::vector<Index> ordinals;
  for (const Setting& item : items_of(setting)) {
    const auto* ordinal = std::get_if<Index>(&item.value.content);
    if (ordinal == nullptr || *ordinal < 0 || *ordinal > kHighestOrdinal ||
        std::ranges::count(ordinals, *ordinal) > 0) {
      ordinals.clear();
      break;
    }
    ordinals.push_back(*ordinal);
  }
  if (ordinals.empty()) refuse(setting, "a list of different GPU numbers, such as [0, 1]");
  return ordinals;
}

std::vector<std::string> read_paths(const Setting& setting, Files files) {
  std::vector<std::string> paths;
  for (const Setting& item : items_of(setting)) {
    const Path given = read_text(item);
    const Path literal = setting.folder / given;
    if (files == Files::kMayBeGone) {
      paths.push_back(literal);
      continue;
    }
    std::error_code ignored;
    const std::vector<Path> matches =
        fs::exists(literal, ignored) ? std::vector{literal} : matches_of(setting.folder, given);
    if (matches.empty()) {
      throw UsageError("{}: there is no file {}; correct the path, which is relative to {}", setting.origin,
                       given.string(), setting.folder.string());
    }
    for (const Path& match : matches) paths.push_back(existing_file(setting, match));
  }
  return paths;
}

std::string read_run_folder(const Setting& setting, Files files) {
  const RunFiles run(setting.folder / read_text(setting));
  if (files == Files::kMayBeGone) return run.root();
  for (const Path& needed : {run.job(), run.vocabulary(), run.model()}) {
    if (std::error_code ignored; fs::is_regular_file(needed, ignored)) continue;
    throw UsageError("{}: {} has no {}; name the folder of a run that `congru train` has finished",
                     setting.origin, read_text(setting), needed.filename().string());
  }
  return fs::canonical(run.root());
}

}  // namespace congru
