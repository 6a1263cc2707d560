// JSON objects as rows. The columns are the fields of the first 200.

#include <map>
#include <nlohmann/json.hpp>

#include "base/line_reader.h"
#include "base/wording.h"
#include "data/tables/formats.h"
#include "data/tables/json_records.h"

namespace congru {
namespace {

using Json = nlohmann::json;

// It reads a record's events, since a parsed document would lose how its numbers are spelt, and 1.10 is not
// the label 1.1.
class JsonRows final : public Rows, private nlohmann::json_sax<Json> {
 public:
  JsonRows(const Path& path, const DataSpec& data) : records_(path, data, LineReader::kLongestLine) {
    constexpr Index kMostSampled = 200;
    try {
      while (row_ < kMostSampled && next()) header.line = header.line == 0 ? line : header.line;
    } catch (const UsageError&) {
      // A later record is refused when its turn comes, after the rows before it.
      if (header.line == 0) throw;
    }
    if (header.line == 0) throw UsageError("{} is empty; name a file that holds a table", path.string());
    header.form = TableForm::kJson;
    records_ = JsonRecords(path, data, LineReader::kLongestLine);
  }

  bool next() override {
    if (!records_.next()) return false;
    ++row_;
    line = records_.line();
    prefixes_.clear();
    lists_open_ = 0;
    return Json::sax_parse(records_.text(), static_cast<json_sax*>(this));
  }

  std::optional<std::string_view> text(Index column) override {
    const Field& field = fields_[column];
    if (field.row != row_) return std::nullopt;
    if (field.fault != nullptr)
      records_.refuse(fmt::format("the field {} {}", excerpt(header.names[column]), field.fault));
    return field.text;
  }

  std::string spelling() const override { return records_.text(); }

 private:
  struct Field {
    Index row = 0;  // The last that had it.
    std::string text;
    const char* fault = nullptr;
  };

  bool add(std::string text, const char* fault = nullptr) {
    if (lists_open_ > 0) return true;
    if (header.form != TableForm::kJson && columns_.emplace(name_, fields_.size()).second) {
      header.names.push_back(name_);
      fields_.emplace_back();
    }
    if (const auto column = columns_.find(name_); column != columns_.end()) {
      Field& field = fields_[column->second];
      field = {row_, std::move(text), field.row == row_ ? "comes twice" : fault};
    }
    return true;
  }

  bool null() override { return add(""); }
  bool boolean(bool value) override { return add(value ? "true" : "false"); }
  bool number_integer(number_integer_t value) override { return add(std::to_string(value)); }
  bool number_unsigned(number_unsigned_t value) override { return add(std::to_string(value)); }
  bool number_float(number_float_t /*value*/, const string_t& spelt) override { return add(spelt); }
  bool string(string_t& value) override { return add(replaced(value, '\0', " ")); }
  bool binary(binary_t& /*bytes*/) override { return false; }
  bool start_object(std::size_t /*size*/) override {
    prefixes_.push_back(prefixes_.empty() ? "" : name_ + ".");
    return true;
  }
  // Each inner field repeats the outer names, so long ones would take the square of the record's size.
  bool key(string_t& name) override {
    constexpr std::size_t kLongestName = 1024;
    if (lists_open_ == 0) name_ = prefixes_.back() + name;
    if (name_.size() > kLongestName)
      records_.refuse("a field's name, with those around it, is longer than 1 KiB");
    return true;
  }
  bool end_object() override {
    prefixes_.pop_back();
    return true;
  }
  bool start_array(std::size_t /*size*/) override {
    add("", "is a list, and not one text or number");
    return ++lists_open_ > 0;
  }
  bool end_array() override { return --lists_open_ >= 0; }
  bool parse_error(std::size_t byte, const std::string& /*token*/,
                   const Json::exception& /*error*/) override {
    records_.refuse(fmt::format("this one is not valid at byte {}", byte));
  }

  JsonRecords records_;
  std::map<std::string, std::size_t> columns_;
  std::vector<Field> fields_;
  Index row_ = 0;
  std::vector<std::string> prefixes_;  // One for each open object.
  std::string name_;
  Index lists_open_ = 0;
};

}  // namespace

bool is_json_object(std::string_view line) {
  return stripped(line).starts_with('{') && stripped(line).ends_with('}') &&
         line.find("\":") != std::string_view::npos;
}

bool begins_as_json(const Path& path, const DataSpec& data) {
  LineReader lines(path, data.encoding);
  while (lines.next() && stripped(lines.line()).empty()) {
  }
  return is_json_object(lines.line()) || stripped(lines.line()) == "[" || lines.line().starts_with("[{\"");
}

std::unique_ptr<Rows> open_json_rows(const Path& path, const DataSpec& data) {
  return std::make_unique<JsonRows>(path, data);
}

}  // namespace congru
