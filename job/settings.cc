#include "job/settings.h"

#include <toml++/toml.h>

#include <algorithm>
#include <map>
#include <set>
#include <sstream>

#include "base/error.h"

namespace congru {
namespace {

constexpr Index kLargestJobFile = 1 << 20;

// Where the string or comment that begins at `start` ends. One that is not closed is left to the parser.
std::size_t end_of_text(std::string_view text, std::size_t start) {
  const char mark = text[start];
  if (mark == '#') return std::min(text.find('\n', start), text.size());
  const std::string triple(3, mark);
  const bool multiline = text.substr(start).starts_with(triple);
  for (std::size_t at = start + (multiline ? 3 : 1); at < text.size(); ++at) {
    if (mark == '"' && text[at] == '\\') {
      ++at;
    } else if (multiline && text.substr(at).starts_with(triple)) {
      // Up to two more quotes belong to the string.
      return std::min({text.find_first_not_of(mark, at), at + 5, text.size()});
    } else if (!multiline && (text[at] == mark || text[at] == '\n')) {
      return at + (text[at] == mark ? 1 : 0);
    }
  }
  return text.size();
}

// toml++ limits how deeply values nest. But a key of very many parts would overflow its stack, and its time
// grows with the square of the number of tables.
toml::table parse_toml(std::string_view text) {
  constexpr int kMostDots = 16;
  constexpr Index kMostKeys = 50'000;
  const auto fault = [&](const char* description, std::size_t at) {
    const auto line = static_cast<toml::source_index>(1 + std::ranges::count(text.substr(0, at), '\n'));
    return toml::parse_error(description, toml::source_position{line, 1});
  };
  int dots = 0;
  Index keys = 0;  // With the tables that their dots and brackets open.
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '"' || letter == '\'' || letter == '#') at = end_of_text(text, at) - 1;
    if (letter == '=' || letter == ']') keys += 1 + dots;
    if (keys > kMostKeys) throw fault("there are more than 50,000 keys and tables", at);
    if (std::string_view("\n,=]").find(letter) != std::string_view::npos) dots = 0;
    if (letter == '.' && ++dots > kMostDots) throw fault("a key has too many parts", at);
  }
  return toml::parse(text);
}

std::string spelling_of(const toml::node& node) {
  std::ostringstream text;
  text << toml::toml_formatter(
      node, toml::format_flags::allow_unicode_strings | toml::format_flags::relaxed_float_precision);
  return text.str();
}

// `file` is empty for a value from the command line, which has no lines to name.
Value value_of(const toml::node& node, const std::string& file) {
  Value value{.spelling = node.is_table()             ? "a table"
                          : node.is_array_of_tables() ? "a list of tables"
                                                      : spelling_of(node),
              .origin = file.empty() ? "" : fmt::format("{}:{}", file, node.source().begin.line)};
  if (const auto* table = node.as_table()) {
    std::vector<Setting> fields;
    for (const auto& [key, field] : *table) fields.push_back({std::string(key), value_of(field, file)});
    value.content = std::move(fields);
  }
  if (const auto* flag = node.as_boolean()) value.content = flag->get();
  if (const auto* integer = node.as_integer()) value.content = integer->get();
  if (const auto* number = node.as_floating_point()) value.content = number->get();
  if (const auto* text = node.as_string()) value.content = text->get();
  if (const auto* array = node.as_array()) {
    std::vector<Value> items;
    for (const toml::node& item : *array) items.push_back(value_of(item, file));
    value.content = std::move(items);
  }
  return value;
}

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(' ')));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

}  // namespace

void Settings::add_file(const Path& path) {
  std::string text;
  try {
    if (File::open(path).size() > kLargestJobFile) {
      throw Error(
          "{} is larger than the {} KiB that a job file may have; if it is training data, give it a name "
          "that does not end in .toml",
          path.string(), kLargestJobFile >> 10);
    }
    text = read_file(path);
  } catch (const Error& error) {
    throw UsageError("{}", error.what());
  }
  add_text(text, path.string(), std::filesystem::absolute(path).parent_path());
}

void Settings::add_text(std::string_view toml, const std::string& name, const Path& folder) {
  if (name_.empty()) name_ = name;
  toml::table document;
  try {
    document = parse_toml(toml);
  } catch (const toml::parse_error& error) {
    throw UsageError(
        "{}:{}: this is not valid TOML ({}); a job file is UTF-8, has straight quotes around text, and has "
        "lines such as [model], hidden = 256 and optimizer = \"adam\"",
        name, error.source().begin.line, error.description());
  }
  std::multimap<Index, Setting> by_line;
  const auto note = [&](std::string key, const toml::node& node) {
    const Index line = node.source().begin.line;
    by_line.emplace(line,
                    Setting{std::move(key), value_of(node, name), fmt::format("{}:{}", name, line), folder});
  };
  for (const auto& [table_name, table] : document) {
    if (!table.is_table() || table_name == "hosts" || table_name == "rules") {
      note(std::string(table_name), table);
      continue;
    }
    for (const auto& [key, node] : *table.as_table())
      note(fmt::format("{}.{}", table_name.str(), key.str()), node);
  }
  Settings later;
  for (auto& entry : by_line) later.settings_.push_back(std::move(entry.second));
  add(later);
}

void Settings::add_override(std::string_view assignment, const std::string& origin) {
  const std::size_t equals = assignment.find('=');
  if (equals == std::string_view::npos) {
    throw UsageError("{}: there is no value; write it as in --set model.hidden=256", origin);
  }
  const std::string text(trimmed(assignment.substr(equals + 1)));
  Value value{.content = text};
  try {
    const toml::table document = parse_toml("value = " + text);
    // With a comment or a second line in it, the text would not all be the value.
    const bool whole =
        document.size() == 1 && (!document["value"].is_number() || text.find('#') == std::string::npos);
    if (whole) value = value_of(*document.get("value"), "");
  } catch (const toml::parse_error&) {
    // A bare word is a string.
  }
  value.spelling = text;
  add({std::string(trimmed(assignment.substr(0, equals))), value, origin, std::filesystem::current_path(),
       true});
}

void Settings::add(Setting setting) {
  std::erase_if(settings_, [&](const Setting& earlier) { return earlier.key == setting.key; });
  settings_.push_back(std::move(setting));
}

void Settings::add(const Settings& later) {
  std::set<std::string_view> keys;
  for (const Setting& setting : later.settings_) keys.insert(setting.key);
  std::erase_if(settings_, [&](const Setting& earlier) { return keys.contains(earlier.key); });
  settings_.insert(settings_.end(), later.settings_.begin(), later.settings_.end());
}

void Settings::add_below(const Settings& earlier) {
  Settings all = earlier;
  all.add(*this);
  settings_ = std::move(all.settings_);
}

const Setting* Settings::find(std::string_view key) const {
  const auto found = std::ranges::find(settings_, key, &Setting::key);
  return found == settings_.end() ? nullptr : &*found;
}

bool Settings::mentions(std::string_view key) const {
  return std::ranges::any_of(settings_, [&](const Setting& setting) {
    return setting.key.starts_with(key) &&
           (setting.key.size() == key.size() || setting.key[key.size()] == '.');
  });
}

std::string toml_string(std::string_view text) {
  std::string spelling = spelling_of(toml::value<std::string>(std::string(text)));
  try {
    if (toml::parse("value = " + spelling)["value"] == text) return spelling;
  } catch (const toml::parse_error&) {
    // Reported below.
  }
  throw UsageError("the name {} is not valid UTF-8, so a job file cannot hold it; rename it", text);
}

}  // namespace congru
