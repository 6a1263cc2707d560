#include "runtime/prediction/request_source.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/line_reader.h"
#include "runtime/prediction/answer_json.h"
#include "runtime/prediction/table_sources.h"
#include "worker/data/table_header.h"
#include "worker/data/text_corpus.h"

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
          line_names_columns(lines_.line(), job_.data.columns, input_columns(job_.model.kind));
    return Request{lines_.line(), lines_.number()};
  }

  void write(const Request& request, const Answer& answer, std::string& out) override {
    (out += options_.json ? answer_json("input", json_string(request.text), answer) : answer.text) += '\n';
  }

  void report(Remarks& remarks) const override {
    if (options_.lines || job_.model.kind == ModelKind::kLanguage) return;
    if (begins_with_header_) {
      remarks.warnings.push_back(name() +
                                 " begins like a table, but was read as lines; a table must be given as a "
                                 "FILE, and not through a pipe");
    } else if (is_named_as_table(options_.file)) {
      remarks.warnings.push_back(
          fmt::format("{} was read as lines, since no header names the {}'s column; choose it with --set "
                      "data.columns.{}=NAME, or add --lines",
                      name(), role(), role()));
    }
  }

 private:
  std::string_view role() const { return input_columns(job_.model.kind).front().key; }

  LineReader lines_;
  const Job& job_;
  InputOptions options_;
  bool begins_with_header_ = false;
};

bool goes_by_number(const DataSpec& data) {
  const auto has_number = [](const auto& entry) {
    return std::ranges::any_of(entry.second,
                               [](const Column& column) { return std::holds_alternative<Index>(column); });
  };
  return !data.header || std::ranges::any_of(data.columns, has_number);
}

// How to read the file as a table, or nothing if it is none.
std::optional<DataSpec> as_table(const Job& job, const Settings& overrides, const Path& file) {
  const ColumnRoles roles = input_columns(job.model.kind);
  DataSpec data = job.data;
  // A file to be labelled need not have the label's column.
  std::erase_if(data.columns, [&](const auto& entry) {
    return std::ranges::count(roles, entry.first, &ColumnRole::key) == 0;
  });
  if (overrides.mentions("data.columns") || overrides.has("data.header")) return data;
  if (job.model.kind == ModelKind::kLanguage && !holds_texts_in_rows(file, data)) return std::nullopt;

  // Numbers fit any file, so they count only where the name says that it is a table and no usual name is
  // there.
  DataSpec by_name = data;
  by_name.header = true;
  if (goes_by_number(data)) by_name.columns.clear();
  if (is_named_as_json_lines(file) || names_columns(file, by_name, roles)) return by_name;
  return goes_by_number(data) && is_named_as_table(file) ? std::optional(data) : std::nullopt;
}

}  // namespace

std::unique_ptr<RequestSource> open_requests(const Job& job, const Settings& overrides,
                                             const InputOptions& options) {
  if (options.file.empty()) {
    // What is typed or piped in is in the terminal's encoding, whatever the training files were in.
    return std::make_unique<LineSource>(
        TextReader::standard_input(overrides.has("data.encoding") ? job.data.encoding : "utf-8"), job,
        options);
  }
  // Finding a header reads the file twice, which a pipe does not allow.
  if (!options.lines && std::filesystem::is_regular_file(options.file)) {
    if (const std::optional<DataSpec> data = as_table(job, overrides, options.file))
      return open_table(job.model.kind, *data, options);
  }
  return std::make_unique<LineSource>(TextReader::open(options.file, job.data.encoding), job, options);
}

}  // namespace congru
