#include "runtime/prediction/request_source.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "base/line_reader.h"
#include "base/wording.h"
#include "data/tables/column_choice.h"
#include "data/text_corpus.h"
#include "models/kind.h"
#include "runtime/prediction/answer_json.h"
#include "runtime/prediction/table_sources.h"

namespace congru {
namespace {

class LineSource final : public RequestSource {
 public:
  LineSource(TextReader reader, const Job& job, const InputOptions& options)
      : lines_(std::move(reader)), job_(job), options_(options) {}

  const std::string& name() const override { return lines_.name(); }
  bool has_more_at_hand() const override { return lines_.has_line_at_hand(); }

  std::optional<Request> next() override {
    if (!lines_.next()) return std::nullopt;
    if (lines_.number() == 1)
      begins_with_header_ =
          line_names_columns(lines_.line(), job_.data.columns, job_.data.form.input_columns());
    if (const Index inputs = job_.data.form.input_count; inputs > 1 && first_with_more_tabs_ == 0 &&
                                                         job_.data.form.is(ExampleForm::kOwn) &&
                                                         std::ranges::count(lines_.line(), '\t') >= inputs)
      first_with_more_tabs_ = lines_.number();
    return Request{lines_.line(), lines_.number()};
  }

  void write(const Request& request, const Answer& answer, std::string& out) override {
    (out += options_.json ? answer_json("input", json_string(request.text), answer) : answer.text) += '\n';
  }

  void report(Remarks& remarks) const override {
    if (options_.lines || job_.data.form.is(ExampleForm::kRunningText)) return;
    if (begins_with_header_) {
      remarks.warnings.push_back(name() +
                                 " begins like a table, but was read as lines; give a table as a FILE that "
                                 "is named .csv, .tsv or .jsonl, or add --lines");
    } else if (is_named_as_table(options_.file)) {
      remarks.warnings.push_back(
          fmt::format("{} was read as lines, since no header has {}; choose the {}'s column with --set "
                      "data.columns.{}=NAME, or add --lines",
                      name(), wanted_columns(), role(), role()));
    } else if (first_with_more_tabs_ > 0) {
      remarks.warnings.push_back(
          fmt::format("{}:{}: the line has too many tabs, so what follows the last one was read as the {}; "
                      "remove the other columns",
                      name(), first_with_more_tabs_, job_.data.form.input_columns().back().key));
    }
  }

 private:
  std::string_view role() const { return job_.data.form.columns.front().key; }

  std::string wanted_columns() const {
    std::vector<std::string> names;
    if (const auto own = job_.data.columns.find(role()); own != job_.data.columns.end()) {
      for (const Column& column : own->second) {
        if (const auto* header = std::get_if<std::string>(&column)) names.push_back(excerpt(*header));
      }
    }
    return names.empty() ? fmt::format("a column named like \"{}\"", role()) : listed(names);
  }

  LineReader lines_;
  const Job& job_;
  InputOptions options_;
  bool begins_with_header_ = false;
  Index first_with_more_tabs_ = 0;  // Than lie between a model's inputs. A line's number.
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

// For a model whose columns go by number. Numbers fit any file, so names count first, and numbers only in a
// file that is named as a table.
std::optional<DataSpec> as_table_by_number(const DataSpec& data, const Lexicon& lexicon,
                                           const ColumnRoles& roles, const Path& file) {
  DataSpec named = data;
  named.header = true;
  named.columns = only_inputs(lexicon.column_names, roles);
  if (!named.columns.empty() && names_columns(file, named, roles)) return named;
  named.columns = data.columns;
  std::erase_if(named.columns, [](const auto& entry) { return any_numbered({entry}); });
  if (!is_named_as_json_lines(file) && !names_columns(file, named, roles))
    return is_named_as_table(file) ? std::optional(data) : std::nullopt;

  // The file has a header with usual names.
  const bool joins_columns =
      std::ranges::any_of(data.columns, [](const auto& entry) { return entry.second.size() > 1; });
  if (!joins_columns && (!data.header || !lexicon.column_names.empty())) return named;
  throw UsageError(
      "{0}: the model's training columns were chosen by number, and this file's header suggests that its "
      "columns may differ; say which column to read with --set data.columns.{1}=NAME, or a list of names{2}",
      file.string(), roles.front().key, data.header ? "" : ", and --set data.header=true");
}

// How to read the file as a table, or nothing if it is none.
std::optional<DataSpec> as_table(const Job& job, const Lexicon& lexicon, const Settings& overrides,
                                 const Path& file) {
  const ColumnRoles roles = job.data.form.input_columns();
  DataSpec data = job.data;
  data.columns = only_inputs(data.columns, roles);
  if (job.data.form.is(ExampleForm::kRunningText) && !holds_texts_in_rows(file, data)) return std::nullopt;
  if (overrides.mentions("data.columns") || overrides.has("data.header")) return data;
  if (!data.header || any_numbered(data.columns)) return as_table_by_number(data, lexicon, roles, file);
  return is_named_as_json_lines(file) || names_columns(file, data, roles) ? std::optional(data)
                                                                          : std::nullopt;
}

}  // namespace

std::unique_ptr<RequestSource> open_requests(const Job& job, const Lexicon& lexicon,
                                             const Settings& overrides, const InputOptions& options) {
  if (options.file.empty()) {
    // What is typed or piped in is in the terminal's encoding, whatever the training files were in.
    return std::make_unique<LineSource>(
        TextReader::standard_input(overrides.has("data.encoding") ? job.data.encoding : "utf-8"), job,
        options);
  }
  // Finding a header reads the file twice, which a pipe does not allow.
  if (!options.lines && std::filesystem::is_regular_file(options.file) &&
      !std::filesystem::is_empty(options.file)) {
    if (auto requests = kind_of(job)->requests_in(options.file, job))
      return std::make_unique<NamedSource>(std::move(*requests), options);
    if (const std::optional<DataSpec> data = as_table(job, lexicon, overrides, options.file))
      return open_table(*data, options);
  }
  return std::make_unique<LineSource>(TextReader::open(options.file, job.data.encoding), job, options);
}

}  // namespace congru
