#include "runtime/prediction/table_sources.h"

#include <fmt/format.h>

#include <set>

#include "base/line_reader.h"
#include "base/scan_progress.h"
#include "base/wording.h"
#include "data/sessions.h"
#include "data/tables/event_times.h"
#include "runtime/prediction/answer_json.h"
#include "runtime/prediction/table_writer.h"

namespace congru {
namespace {

using Cell = TableWriter::Cell;

Cell probability_cell(double probability) { return {fmt::format("{:.6f}", probability), true}; }

// The K likeliest labels are "prediction", "prediction_2" and so on.
std::vector<std::string> added_names(Index labels) {
  if (labels == 0) return {"prediction"};
  std::vector<std::string> names;
  for (Index rank = 1; rank <= labels; ++rank) {
    for (const char* name : {"prediction", "probability"})
      names.push_back(rank == 1 ? name : fmt::format("{}_{}", name, rank));
  }
  return names;
}

class RowSource final : public RequestSource {
 public:
  RowSource(const DataSpec& data, const InputOptions& options)
      : table_(options.file, data, data.form.input_columns()),
        inputs_(data.form.input_count),
        json_(options.json),
        labels_(data.form.is(ExampleForm::kLabelledText) ? options.labels : 0),
        writer_(table_.header(), added_names(labels_)) {
    table_.allow_no_rows();
    // Excel needs the mark to read UTF-8.
    if (!json_ && table_.header().has_byte_order_mark) header_ = "\uFEFF";
    if (!json_)
      writer_.write_header(table_.header().form == TableForm::kArrow ? writer_.row_of(table_.header().names)
                                                                     : table_.rows().spelling(),
                           header_);
    std::set<std::string> names;
    for (const std::string& name : table_.header().names)
      json_keys_.push_back(json_string(
          !name.empty() && names.insert(name).second ? name : std::to_string(json_keys_.size() + 1)));
  }

  const std::string& name() const override { return table_.name(); }
  std::string header() const override { return header_; }

  std::optional<Request> next() override {
    if (!table_.next()) return std::nullopt;
    const TableForm form = table_.header().form;
    // As in a line, tabs are between the inputs, and only the first may have tabs of its own.
    // A place in the first counts its blanks too.
    std::string text(inputs_ > 1 ? table_.padded_cell(0) : table_.cell(0));
    for (Index role = 1; role < inputs_; ++role)
      text += '\t' + replaced(std::string(table_.cell(role)), '\t', " ");
    return Request{std::move(text), table_.line(),
                   json_ && form != TableForm::kJson ? row_as_json()
                   : form == TableForm::kArrow       ? writer_.row_of(cells())
                                                     : table_.rows().spelling()};
  }

  void write(const Request& request, const Answer& answer, std::string& out) override {
    if (json_) {
      (out += answer_json("input", request.echo, answer)) += '\n';
      return;
    }
    std::vector<Cell> cells;
    if (labels_ == 0) cells.push_back({answer.text});
    for (Index rank = 0; rank < labels_; ++rank) {
      const bool ranked = rank < std::ssize(answer.ranked);
      cells.push_back({ranked ? answer.ranked[rank].first : ""});
      cells.push_back(ranked ? probability_cell(answer.ranked[rank].second) : Cell{"", true});
    }
    writer_.write_row(request.echo, cells, out);
  }

  void report(Remarks& remarks) const override {
    table_.report(remarks);
    if (!json_) writer_.report(remarks);
  }

 private:
  std::vector<std::string> cells() {
    std::vector<std::string> all;
    for (Index column = 0; column < std::ssize(json_keys_); ++column) {
      const bool is_padded = inputs_ > 1 && column == table_.first_column(0);
      all.emplace_back(
          (is_padded ? table_.rows().text(column) : table_.rows().quick_text(column)).value_or(""));
    }
    return all;
  }

  std::string row_as_json() {
    const std::vector<std::string> all = cells();
    std::string object;
    for (std::size_t column = 0; column < json_keys_.size(); ++column)
      object += fmt::format("{}{}:{}", column == 0 ? "{" : ",", json_keys_[column], json_string(all[column]));
    return object + "}";
  }

  TableReader table_;
  Index inputs_;
  bool json_;
  Index labels_;
  TableWriter writer_;
  std::string header_;
  std::vector<std::string> json_keys_;
};

class SessionSource final : public RequestSource {
 public:
  SessionSource(DataSpec data, const InputOptions& options, const Path& scratch)
      : name_(options.file),
        json_(options.json),
        data_(std::move(data)),
        sessions_(data_, items_, date_order_, remarks_, scratch, Sessions::Names::kKept) {
    ScanProgress progress;
    data_.progress = &progress;
    sessions_.read(options.file, EventRows::kAny);
    sessions_.sort();
    data_.progress = nullptr;
    TableHeader header = sessions_.header();
    session_column_ = header.names[header.columns[kSessionRole].front()];
    header.names = {session_column_};
    header.quoting = true;
    writer_.emplace(header, std::vector<std::string>{"rank", "prediction", "probability"});
    writer_->write_header(writer_->row_of("", session_column_), header_);
  }

  const std::string& name() const override { return name_; }
  std::string header() const override { return json_ ? "" : header_; }

  // A line must stay within its limit, and items that far back no longer count.
  std::optional<Request> next() override {
    if (next_ == sessions_.size()) return std::nullopt;
    const auto [name, items] = sessions_.at(next_++);
    std::size_t count = 0;
    for (std::size_t bytes = 0;
         count < items.size() &&
         (bytes += items_.token(items.last(count + 1)[0]).size() + 1) <= LineReader::kLongestLine;)
      ++count;
    Request request{.line = next_, .echo = std::string(name)};
    for (const TokenId item : items.last(count)) (request.text += items_.token(item)) += '\t';
    return request;
  }

  void write(const Request& request, const Answer& answer, std::string& out) override {
    if (json_) {
      (out += answer_json("session", json_string(request.echo), answer)) += '\n';
      return;
    }
    const std::string row = writer_.value().row_of(session_column_, request.echo);
    Index rank = 0;
    for (const auto& [item, probability] : answer.ranked)
      writer_.value().write_row(
          row, std::array{Cell{std::to_string(++rank), true}, Cell{item}, probability_cell(probability)},
          out);
  }

  void report(Remarks& remarks) const override {
    remarks = remarks_;
    if (!json_) writer_.value().report(remarks);
  }

 private:
  std::string name_;
  bool json_;
  DataSpec data_;
  Remarks remarks_;
  Vocabulary items_ = Vocabulary::bare();
  DateOrder date_order_ = DateOrder::kAuto;
  Sessions sessions_;
  Index next_ = 0;
  std::string session_column_;
  std::optional<TableWriter> writer_;
  std::string header_;
};

}  // namespace

std::unique_ptr<RequestSource> open_table(const DataSpec& data, const InputOptions& options,
                                          const Path& scratch) {
  if (data.form.is(ExampleForm::kSession)) return std::make_unique<SessionSource>(data, options, scratch);
  return std::make_unique<RowSource>(data, options);
}

}  // namespace congru
