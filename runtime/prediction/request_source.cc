#include "runtime/prediction/request_source.h"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>

#include "base/error.h"
#include "base/line_reader.h"
#include "base/wording.h"
#include "data/tables/column_choice.h"
#include "data/tables/formats.h"
#include "data/text_corpus.h"
#include "models/kind.h"
#include "runtime/prediction/answer_json.h"
#include "runtime/prediction/input_form.h"
#include "runtime/prediction/table_sources.h"

namespace congru {
namespace {

class LineSource final : public RequestSource {
 public:
  // `has_line` says that `lines` is at a line that is yet to be answered.
  LineSource(LineReader lines, bool has_line, const DataForm& form, InputOptions options)
      : lines_(std::move(lines)), has_line_(has_line), form_(form), options_(std::move(options)) {}

  const std::string& name() const override { return lines_.name(); }
  bool has_more_at_hand() const override { return lines_.has_line_at_hand(); }

  std::optional<Request> next() override {
    if (!std::exchange(has_line_, false) && !lines_.next()) return std::nullopt;
    if (!options_.lines && form_.is(ExampleForm::kOwn) &&
        std::ranges::count(lines_.line(), '\t') >= form_.input_count) {
      throw UsageError(
          "{}:{}: the line has too many tabs; remove the other columns or, if only the {} follows the last "
          "tab, add --lines",
          name(), lines_.number(), form_.input_columns().back().key);
    }
    return Request{lines_.line(), lines_.number()};
  }

  void write(const Request& request, const Answer& answer, std::string& out) override {
    (out += options_.json ? answer_json("input", json_string(request.text), answer) : answer.text) += '\n';
  }

  void report(Remarks& /*remarks*/) const override {}

 private:
  LineReader lines_;
  bool has_line_;
  const DataForm& form_;
  InputOptions options_;
};

// From a file in a kind's own format. Each answer is a line, or an object with the request's name as its
// "id".
class NamedSource final : public RequestSource {
 public:
  NamedSource(std::vector<NamedRequest> requests, InputOptions options)
      : requests_(std::move(requests)), options_(std::move(options)) {}

  const std::string& name() const override { return options_.file; }

  std::optional<Request> next() override {
    if (taken_ == std::ssize(requests_)) return std::nullopt;
    NamedRequest& request = requests_[taken_++];
    return Request{std::move(request.text), taken_, std::move(request.name)};
  }

  void write(const Request& request, const Answer& answer, std::string& out) override {
    (out += options_.json ? answer_json("id", json_string(request.echo), answer)
                          : replaced(answer.text, '\n', " ")) += '\n';
  }

  void report(Remarks& /*remarks*/) const override {}

 private:
  std::vector<NamedRequest> requests_;
  InputOptions options_;
  Index taken_ = 0;
};

// A file to be labelled need not have the label's column.
Columns only_inputs(Columns columns, const ColumnRoles& roles) {
  std::erase_if(columns, [&](const auto& entry) {
    return std::ranges::count(roles, entry.first, &ColumnRole::key) == 0;
  });
  return columns;
}

// For a model whose columns go by number. Numbers fit any file, so names count first.
DataSpec with_columns_by_name(const DataSpec& data, const Lexicon& lexicon, const ColumnRoles& roles,
                              const Path& file) {
  DataSpec named = data;
  named.header = true;
  named.columns = only_inputs(lexicon.column_names, roles);
  if (!named.columns.empty() && has_columns(file, named, roles)) return named;
  named.columns = data.columns;
  std::erase_if(named.columns, [](const auto& entry) { return any_numbered({entry}); });
  if (!is_named_as_json(file) && !has_columns(file, named, roles)) return data;

  // The file has a header with usual names.
  const bool joins_columns =
      std::ranges::any_of(data.columns, [](const auto& entry) { return entry.second.size() > 1; });
  if (!joins_columns && (!data.header || !lexicon.column_names.empty())) return named;
  throw UsageError(
      "{0}: the model's training columns were chosen by number, and this file's header suggests that its "
      "columns may differ; say which column to read with --set data.columns.{1}=NAME, or a list of names{2}",
      file.string(), roles.front().key, data.header ? "" : ", and --set data.header=true");
}

// Finding a header reads the input twice, which a pipe does not allow.
Path copy_of(LineReader& lines, const Path& folder) {
  Path path = folder / Path(lines.name()).filename();
  std::ofstream out(path);
  do {
    out << lines.line() << '\n';
  } while (lines.next());
  out.close();
  if (!out) throw Error("cannot write {}; make room there, or set TMPDIR", path.string());
  return path;
}

}  // namespace

std::unique_ptr<RequestSource> open_requests(const Job& job, const Lexicon& lexicon,
                                             const Settings& overrides, InputOptions options,
                                             const Path& scratch) {
  const ColumnRoles roles = job.data.form.input_columns();
  DataSpec data = job.data;
  data.columns = only_inputs(data.columns, roles);
  // What is typed or piped in is in the terminal's encoding, whatever the training files were in.
  if (!overrides.has("data.encoding"))
    data.encoding = options.file.empty() ? "utf-8" : encoding_of(options.file, data.encoding);
  const bool is_file = std::filesystem::is_regular_file(options.file);
  const bool has_layout = overrides.mentions("data.columns") || overrides.has("data.header");
  const bool may_be_table =
      !options.lines && !(is_file && std::filesystem::is_empty(options.file)) &&
      (!data.form.is(ExampleForm::kRunningText) || holds_texts_in_rows(options.file, data));
  if (!may_be_table || !is_file || !is_table(options.file)) {
    LineReader lines(options.file.empty() ? TextReader::standard_input(data.encoding)
                                          : TextReader::open(options.file, data.encoding));
    const bool has_line = may_be_table && lines.next();
    const Columns names =
        any_numbered(data.columns) ? only_inputs(lexicon.column_names, roles) : data.columns;
    if (!has_line || !(has_layout || is_table(options.file) || begins_as_table(lines, data.form, names)))
      return std::make_unique<LineSource>(std::move(lines), has_line, job.data.form, options);
    if (!is_file) {
      options.file = copy_of(lines, scratch);
      data.encoding = "utf-8";
    }
  }
  Job own = job;
  own.data.encoding = data.encoding;
  if (auto requests = kind_of(job)->requests_in(options.file, own))
    return std::make_unique<NamedSource>(std::move(*requests), options);
  if (!has_layout && (!data.header || any_numbered(data.columns)))
    data = with_columns_by_name(data, lexicon, roles, options.file);
  try {
    return open_table(data, options, scratch);
  } catch (const MissingColumn& error) {
    throw UsageError("{}. To take each line as one input, add --lines", error.what());
  }
}

}  // namespace congru
