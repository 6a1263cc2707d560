#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/file.h"

namespace congru {

struct Setting;

// A TOML value whose type is not yet checked.
struct Value {
  std::variant<std::monostate, bool, Index, double, std::string, std::vector<Value>, std::vector<Setting>>
      content;
  std::string spelling;  // For messages.
  std::string origin;    // Of a value inside a list, if it has its own.
};

struct Setting {
  std::string key;  // "table.name"
  Value value;
  std::string origin;  // "job.toml:12", or the flag that gave it.
  Path folder;         // What a path in it is relative to.
  bool typed = false;  // On the command line, where quotes around text are optional.
};

// What the user has said about a job. What is added later overrides what was added before.
class Settings {
 public:
  void add_file(const Path& path);
  void add_text(std::string_view toml, const std::string& name, const Path& folder);
  // "table.name=value", as after --set.
  void add_override(std::string_view assignment, const std::string& origin);
  void add(Setting setting);
  void add(const Settings& later);
  // As if they had been added first.
  void add_below(const Settings& earlier);

  const std::vector<Setting>& all() const { return settings_; }
  const Setting* find(std::string_view key) const;
  bool has(std::string_view key) const { return find(key) != nullptr; }
  // Whether it has the key, or an entry of it, as "data.columns.text" is of "data.columns".
  bool mentions(std::string_view key) const;
  // The first job file. Messages about a missing key name it.
  const std::string& name() const { return name_; }

 private:
  std::vector<Setting> settings_;
  std::string name_;
};

// As a TOML string.
std::string toml_string(std::string_view text);

}  // namespace congru
