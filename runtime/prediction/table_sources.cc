#include "runtime/prediction/table_sources.h"

#include <fmt/format.h>

#include <set>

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
        writer_(table_.header(), table_.has_quoting(), added_names(labels_)) {
    table_.allow_no_rows();
    // Excel needs the mark to read UTF-8.
    if (!json_ && table_.has_byte_order_mark()) header_ = "\uFEFF";
    if (!json_ && table_.header().form == TableForm::kWithHeader)
      writer_.write_header(full_row(table_), header_);
    std::set<std::string> names;
    for (const std::string& name : table_.header().names)
      json_keys_.push_back(json_string(
          !name.empty() && names.insert(name).second ? name : std::to_string(json_keys_.size() + 1)));
  }

  const std::string& name() const override { return table_.name(); }
  std::string header() const override { return header_; }

  std::optional<Request> next() override {
    if (!table_.next()) return std::nullopt;
    const bool as_object = json_ && table_.header().form != TableForm::kJsonLines;
    // As in a line, tabs are between the inputs, and only the first may have tabs of its own.
    std::string text(table_.cell(0));
    for (Index role = 1; role < inputs_; ++role)
      text += '\t' + replaced(std::string(table_.cell(role)), '\t', " ");
    return Request{std::move(text), table_.line(), as_object ? row_as_json() : full_row(table_)};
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
  std::string row_as_json() const {
    const std::span<const std::string> cells = table_.cells();
    std::string object;
    for (std::size_t column = 0; column < json_keys_.size(); ++column)
      object += fmt::format("{}{}:{}", column == 0 ? "{" : ",", json_keys_[column],
                            json_string(column < cells.size() ? cells[column] : ""));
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
  SessionSource(const DataSpec& data, const InputOptions& options)
      : name_(options.file), json_(options.json) {
    DateOrder date_order = DateOrder::kAuto;
    Sessions sessions(data, items_, date_order, remarks_);
    sessions.read(options.file, Sessions::Rows::kAny);
    sessions.each([&](std::string_view session, Tokens items) {
      names_.find_or_add(session);
      events_.insert(events_.end(), items.begin(), items.end());
      ends_.push_back(std::ssize(events_));
    });
    TableHeader header = sessions.header();
    session_column_ = header.names[header.columns[kSessionRole].front()];
    header.names = {session_column_};
    writer_.emplace(header, true, std::vector<std::string>{"rank", "prediction", "probability"});
    writer_->write_header(writer_->row_of("", session_column_), header_);
  }

  const std::string& name() const override { return name_; }
  std::string header() const override { return json_ ? "" : header_; }

  // A line must stay within its limit, and items that far back no longer count.
  std::optional<Request> next() override {
    if (next_ == names_.size()) return std::nullopt;
    Index first = ends_[next_ + 1];
    for (std::size_t bytes = 0; first > ends_[next_] && (bytes += items_.token(events_[first - 1]).size() +
                                                                  1) <= LineReader::kLongestLine;)
      --first;
    Request request{.line = next_ + 1, .echo = std::string(names_.token(next_))};
    for (Index event = first; event < ends_[next_ + 1]; ++event)
      (request.text += items_.token(events_[event])) += '\t';
    ++next_;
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
  Remarks remarks_;
  Vocabulary items_ = Vocabulary::bare();
  Vocabulary names_ = Vocabulary::bare();  // Of the sessions, in the order of their first events.
  std::vector<TokenId> events_;            // Session after session.
  std::vector<Index> ends_{0};
  Index next_ = 0;
  std::string session_column_;
  std::optional<TableWriter> writer_;
  std::string header_;
};

}  // namespace

std::unique_ptr<RequestSource> open_table(const DataSpec& data, const InputOptions& options) {
  if (data.form.is(ExampleForm::kSession)) return std::make_unique<SessionSource>(data, options);
  return std::make_unique<RowSource>(data, options);
}

}  // namespace congru
