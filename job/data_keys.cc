// The keys under [data].

#include <fmt/ranges.h>

#include <algorithm>
#include <sstream>

#include "base/error.h"
#include "base/text_reader.h"
#include "base/wording.h"
#include "job/key_types.h"

namespace congru {
namespace {

using key::kNone;

void read_pairs(const Setting& setting, Files files, std::vector<std::string>& sources,
                std::vector<std::string>& targets) {
  for (const Setting& field : fields_of(setting)) {
    const std::vector<std::string> known{setting.key + ".source", setting.key + ".target"};
    if (std::ranges::count(known, field.key) == 0) refuse_unknown(field, known);
    (field.key == known[0] ? sources : targets) = read_paths(field, files);
  }
  if (sources.empty() || sources.size() != targets.size()) {
    throw UsageError(
        R"({}: {} has {} and {}; give one target for each source, as in {{ source = "a.en", target = "a.de" }})",
        setting.origin, setting.key, counted(std::ssize(sources), "source file"),
        counted(std::ssize(targets), "target file"));
  }
}

Key split(std::string_view name, std::vector<std::string>& paths, std::vector<std::string>& targets,
          Files files) {
  return {std::string(name),
          [=, &paths, &targets](const Setting& setting) {
            if (std::holds_alternative<std::vector<Setting>>(setting.value.content))
              return read_pairs(setting, files, paths, targets);
            if (!is_none(setting)) paths = read_paths(setting, files);
          },
          [&] {
            if (targets.empty()) return key::spell_texts(paths);
            return fmt::format("{{ source = {}, target = {} }}", key::spell_texts(paths),
                               key::spell_texts(targets));
          },
          OnResume::kByContent};
}

TokenKind read_token_kind(const Setting& setting) {
  return static_cast<TokenKind>(read_choice(setting, kTokenNames));
}

std::vector<Key> side_keys(DataSpec& data) {
  const auto set = [&data](TokenKind source, TokenKind target) {
    data.tokens = source;
    data.own_target_tokens = target == source ? std::nullopt : std::optional(target);
  };
  return {
      {"data.tokens.source",
       [set, &data](const Setting& side) { set(read_token_kind(side), data.target_tokens()); }},
      {"data.tokens.target", [set, &data](const Setting& side) { set(data.tokens, read_token_kind(side)); }}};
}

Key tokens(std::string_view name, DataSpec& data) {
  return {std::string(name),
          [&](const Setting& setting) {
            const bool by_side = std::holds_alternative<std::vector<Setting>>(setting.value.content);
            data.tokens = by_side ? TokenKind::kWord : read_token_kind(setting);
            data.own_target_tokens.reset();
            if (!by_side) return;
            const std::vector<Key> keys = side_keys(data);
            for (const Setting& field : fields_of(setting)) key_for(field, keys).read(field);
          },
          [&] {
            if (!data.own_target_tokens) return toml_string(name_of(data.tokens));
            return fmt::format(R"({{ source = "{}", target = "{}" }})", name_of(data.tokens),
                               name_of(data.target_tokens()));
          }};
}

Key lowercase(std::string_view name, DataSpec& data) {
  return {std::string(name),
          [&](const Setting& setting) {
            const auto* text = std::get_if<std::string>(&setting.value.content);
            data.turkish = text != nullptr && ascii_lowercase(*text) == "turkish";
            data.lowercase = data.turkish || read_flag(setting);
          },
          [&] { return data.turkish ? R"("turkish")" : fmt::to_string(data.lowercase); }};
}

std::vector<Column> read_columns(const Setting& setting, bool joins) {
  std::vector<Column> columns;
  for (const Setting& item : items_of(setting)) {
    const bool numbered = std::holds_alternative<Index>(item.value.content);
    columns.push_back(numbered ? Column(read_integer(item, 1, 1'000'000)) : Column(read_text(item)));
  }
  constexpr std::size_t kMostJoined = 100;
  if (columns.empty() || columns.size() > (joins ? kMostJoined : 1))
    refuse(setting,
           joins ? "a column's name or number, or a list of up to 100" : "one column's name or number");
  return columns;
}

std::vector<Key> column_keys(DataSpec& data) {
  std::vector<Key> keys;
  for (const ColumnRole& role : data.form.columns) {
    keys.push_back({fmt::format("data.columns.{}", role.key), [&](const Setting& setting) {
                      data.columns[std::string(role.key)] = read_columns(setting, role.joins);
                    }});
  }
  return keys;
}

std::string spell_columns(const std::vector<Column>& columns) {
  std::vector<std::string> spelt;
  for (const Column& column : columns) {
    const auto* header = std::get_if<std::string>(&column);
    spelt.push_back(header != nullptr ? toml_string(*header) : std::to_string(std::get<Index>(column)));
  }
  return spelt.size() == 1 ? spelt.front() : fmt::format("[{}]", fmt::join(spelt, ", "));
}

Key columns(std::string_view name, DataSpec& data) {
  return {std::string(name),
          [&](const Setting& setting) {
            data.columns.clear();
            if (is_none(setting)) return;
            if (!std::holds_alternative<std::vector<Setting>>(setting.value.content))
              refuse(setting, R"(a table, such as { text = "review", label = 2 })");
            const std::vector<Key> keys = column_keys(data);
            for (const Setting& field : fields_of(setting)) key_for(field, keys).read(field);
          },
          [&]() -> std::string {
            std::vector<std::string> spelt;
            for (const auto& [role, own] : data.columns)
              spelt.push_back(fmt::format("{} = {}", role, spell_columns(own)));
            return spelt.empty() ? kNone : fmt::format("{{ {} }}", fmt::join(spelt, ", "));
          },
          OnResume::kMayChange};
}

Key encoding(std::string_view name, std::string& value) {
  return {std::string(name),
          [&](const Setting& setting) {
            value = ascii_lowercase(read_text(setting));
            if (!is_known_encoding(value)) {
              refuse(setting, R"(an encoding such as "utf-8", "utf-16", "latin-1" or "windows-1252")");
            }
          },
          [&] { return toml_string(value); }};
}

// strptime passes over a zone's name, and over AM and PM beside hours that are counted to 24.
Key time_format(std::string_view name, std::string& format) {
  Key key = key::text(name, format);
  key.read = [&format, read = key.read](const Setting& setting) {
    read(setting);
    const auto has = [&](const char* part) { return format.find(part) != std::string::npos; };
    if (has("%Z"))
      refuse(setting, "without %Z; %z reads an offset, and zones' names are understood without a format");
    if (has("%p") != (has("%I") || has("%l"))) refuse(setting, "with both %I and %p, or with neither");
  };
  return key;
}

// A list, or names with commas between them, which need no quotes in a shell.
Key accept(std::string_view name, Accepted& accepted) {
  return {std::string(name),
          [&](const Setting& setting) {
            accepted = {};
            if (is_none(setting)) return;
            for (Setting item : items_of(setting)) {
              std::istringstream names(replaced(read_text(item), ',', " "));
              for (std::string one; names >> one;) {
                item.value.content = one;
                one == "all" ? accepted.add_all()
                             : accepted.add(static_cast<Doubt>(read_choice(item, kDoubtNames)));
              }
            }
          },
          [&] { return accepted.spell(); }, OnResume::kMayChange};
}

}  // namespace

std::vector<Key> data_keys(DataSpec& data, Files files) {
  return {split("data.train", data.train, data.train_targets, files),
          split("data.valid", data.valid, data.valid_targets, files),
          split("data.test", data.test, data.test_targets, files),
          key::number("data.holdout", data.holdout, key::kShare),
          key::choice("data.holdout_rows", data.holdout_rows, {"last", "spread"}),
          key::choice("data.history", data.history, {"all", "last"}),
          key::integer("data.replay", data.replay, 0, key::kMostSteps),
          tokens("data.tokens", data),
          lowercase("data.lowercase", data),
          key::choice("data.normalize", data.normalize, {"none", "nfc", "nfkc"}),
          key::choice("data.spaces", data.spaces, {"keep", "collapse"}),
          encoding("data.encoding", data.encoding),
          key::integer("data.min_count", data.min_count, 1, key::kMostSteps),
          key::integer("data.max_vocabulary", data.max_vocabulary, 3, 2'147'483'647),
          key::flag("data.header", data.header),
          columns("data.columns", data),
          key::choice("data.date_order", data.date_order, {"auto", "dmy", "mdy", "ymd"}),
          time_format("data.time_format", data.time_format),
          key::choice("data.ties", data.ties, {"auto", "rows", "reversed"}),
          accept("data.accept", data.accepted),
          key::choice("data.bleu", data.bleu, {kBleuNames.begin(), kBleuNames.end()})};
}

std::vector<Key> entry_keys(DataSpec& data) {
  std::vector<Key> keys = column_keys(data);
  std::ranges::copy(side_keys(data), std::back_inserter(keys));
  return keys;
}

}  // namespace congru
