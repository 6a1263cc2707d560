// The module's rows, and its entry.

#include <arrow/util/utf8.h>
#include <fmt/ranges.h>

#include "base/line_reader.h"
#include "data/arrow/arrow_file.h"
#include "data/arrow/module.h"
#include "data/arrow/values.h"

namespace congru {
namespace {

// A column is read only as far as its cells are asked for.
class ArrowRows final : public Rows {
 public:
  ArrowRows(const Path& path, RowProgress progress)
      : path_(path), file_(path), columns_(file_.leaves().size()), progress_(std::move(progress)) {
    header.form = TableForm::kArrow;
    header.line = 1;
    for (const Leaf& leaf : file_.leaves()) {
      if (!arrow::util::ValidateUTF8(leaf.name)) file_.refuse("a column's name is not valid UTF-8");
      header.names.push_back(leaf.name);
    }
  }

  bool next() override {
    constexpr Index kRowsEachReport = 1 << 14;
    if (line % kRowsEachReport == 0 || line == file_.rows())
      progress_(static_cast<double>(line + 1) / static_cast<double>(file_.rows() + 1));
    if (line >= file_.rows()) return false;
    ++line;
    return true;
  }

  std::optional<std::string_view> text(Index column) override {
    Cursor& own = at_row(column);
    if (std::exchange(own.is_spelt, true)) return own.text;
    own.text = own.is_list ? fmt::format("[{}]", fmt::join(texts_of(column), ", ")) : "";
    if (!own.is_list && !own.values.empty()) spell(column, own.values.front(), own.text);
    return own.text;
  }

  std::optional<SpeltTime> time(Index column) override {
    const Cursor& own = at_row(column);
    return own.is_list || own.values.empty() ? std::nullopt : time_of(own.values.front());
  }

  std::optional<std::vector<std::string>> list(Index column) override {
    return at_row(column).is_list ? std::optional(texts_of(column)) : std::nullopt;
  }

 private:
  struct Cursor {
    ArrowFile::Batches batches;
    std::shared_ptr<arrow::Array> batch;
    Index end = 0;  // The rows up to the batch's last.
    Index line = 0;
    std::vector<ArrowValue> values;
    bool is_list = false;
    bool is_spelt = false;
    std::string text;
  };

  Cursor& at_row(Index column) {
    Cursor& own = columns_[column];
    if (own.line == line) return own;
    try {
      if (!own.batches) own.batches = file_.read(static_cast<int>(column));
      for (; own.end < line; own.end += own.batch->length()) {
        own.batch = own.batches();
        if (!own.batch) file_.refuse("a column has fewer rows than the file");
      }
    } catch (const UsageError&) {
      throw;
    } catch (const std::exception& error) {
      // Parquet's own code throws.
      file_.refuse(error.what());
    }
    own.line = line;
    own.values.clear();
    own.is_spelt = false;
    own.is_list = find_values(*own.batch, own.batch->length() - 1 - (own.end - line),
                              file_.leaves()[column].children, own.values);
    return own;
  }

  void spell(Index column, ArrowValue value, std::string& text) const {
    try {
      append_text(value, text);
      if (text.size() > LineReader::kLongestLine) throw std::invalid_argument("a cell is longer than 1 MiB");
    } catch (const std::invalid_argument& error) {
      throw UsageError("{}:{}: in the column \"{}\", {}; correct the row", path_.string(), line,
                       header.names[column], error.what());
    }
  }

  std::vector<std::string> texts_of(Index column) const {
    std::vector<std::string> texts;
    for (const ArrowValue& value : columns_[column].values) spell(column, value, texts.emplace_back());
    return texts;
  }

  Path path_;
  ArrowFile file_;
  std::vector<Cursor> columns_;
  RowProgress progress_;
};

std::unique_ptr<Rows> open(const Path& path, RowProgress progress) {
  arrow::util::InitializeUTF8();
  try {
    return std::make_unique<ArrowRows>(path, std::move(progress));
  } catch (const UsageError&) {
    throw;
  } catch (const std::exception& error) {
    throw UsageError("{} cannot be read ({}); copy or write it again", path.string(), error.what());
  }
}

}  // namespace
}  // namespace congru

extern "C" congru::OpenArrowRows* congru_arrow_rows_1() { return congru::open; }
