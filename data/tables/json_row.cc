#include "data/tables/json_row.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/line_reader.h"

namespace congru {
namespace {

using Json = nlohmann::json;

// A parsed document would lose how its numbers are spelt, and 1.10 is not the label 1.1.
class FieldCollector final : public nlohmann::json_sax<Json> {
 public:
  std::vector<JsonField> fields;
  std::string fault = "it is not an object";

  bool null() override { return add(""); }
  bool boolean(bool value) override { return add(value ? "true" : "false"); }
  bool number_integer(number_integer_t value) override { return add(std::to_string(value)); }
  bool number_unsigned(number_unsigned_t value) override { return add(std::to_string(value)); }
  bool number_float(number_float_t /*value*/, const string_t& spelling) override { return add(spelling); }
  bool string(string_t& text) override {
    if (text.find('\0') == std::string::npos) return add(std::string(stripped(text)));
    fault = "a text holds \\u0000";
    return false;
  }
  bool binary(binary_t& /*bytes*/) override { return false; }

  bool start_object(std::size_t /*size*/) override {
    if (lists_open_ == 0) prefixes_.push_back(prefixes_.empty() ? "" : name_ + ".");
    return fits();
  }
  bool key(string_t& name) override {
    if (lists_open_ == 0) name_ = prefixes_.back() + name;
    return fits();
  }
  bool end_object() override {
    if (lists_open_ == 0) prefixes_.pop_back();
    return true;
  }
  bool start_array(std::size_t /*size*/) override {
    const bool added = add("", true);
    ++lists_open_;
    return added;
  }
  bool end_array() override {
    --lists_open_;
    return true;
  }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const Json::exception& /*error*/) override {
    fault = fmt::format("it is not valid at byte {}", position);
    return false;
  }

 private:
  bool add(std::string text, bool is_list = false) {
    if (lists_open_ == 0) fields.push_back({name_, std::move(text), is_list});
    return !prefixes_.empty();
  }
  // Each inner field repeats the outer names, so long ones would take the square of the line's size.
  bool fits() {
    constexpr std::size_t kLongestName = 1024;
    if (name_.size() > kLongestName) fault = "a field's name, with those around it, is longer than 1 KiB";
    return name_.size() <= kLongestName;
  }

  std::vector<std::string> prefixes_;  // One for each open object.
  std::string name_;
  Index lists_open_ = 0;
};

}  // namespace

bool is_json_object(std::string_view line) {
  return stripped(line).starts_with('{') && Json::accept(stripped(line));
}

std::vector<JsonField> parse_json_row(std::string_view line, const std::string& file, Index number) {
  FieldCollector collector;
  if (Json::sax_parse(stripped(line), &collector)) return std::move(collector.fields);
  throw UsageError(
      "{}:{}: the line must be one whole JSON object, but {}; correct it or, if the file is one list of "
      "objects, convert it with: jq -c '.[]' FILE",
      file, number, collector.fault);
}

}  // namespace congru
