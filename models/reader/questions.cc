#include "models/reader/questions.h"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "base/error.h"
#include "base/line_reader.h"
#include "base/wording.h"
#include "data/tables/formats.h"
#include "data/tables/json_records.h"
#include "data/tables/table_reader.h"
#include "job/values.h"
#include "models/reader/answers.h"

namespace congru {
namespace {

using Json = nlohmann::json;

// The token folder keeps texts with a zero byte between them.
std::string text_of(const Json& value) {
  return value.is_number() ? value.dump() : replaced(value.get<std::string>(), '\0', " ");
}

// SQuAD has a list of answers, and Hugging Face's copies have a list for each field of the answers.
Json answers_of(const Json& entry) {
  if (entry.contains("answer"))
    return Json::array({{{"text", entry["answer"]}, {"answer_start", entry.value("answer_start", Json())}}});
  Json given = entry.value("answers", Json::array());
  Json answers = Json::array();
  if (!given.is_object()) {
    for (const Json& answer : given) answers.push_back(answer.is_object() ? answer : Json{{"text", answer}});
    return answers;
  }
  for (const Json& text : given.at("text"))
    answers.push_back({{"text", text}, {"answer_start", given["answer_start"][answers.size()]}});
  return answers;
}

Question question_of(const Json& entry, const std::string& file, Index number) {
  Question question{.name = std::to_string(number), .text = text_of(entry.at("question"))};
  if (entry.contains("id"))
    question.name = entry["id"].is_string() ? text_of(entry["id"]) : entry["id"].dump();
  question.place = fmt::format("{} (question {})", file, excerpt(question.name));
  for (const Json& answer : answers_of(entry)) {
    if (const Json start = answer.value("answer_start", Json()); question.answers.empty() && !start.is_null())
      question.start = (start.is_string() ? Json::parse(text_of(start), nullptr, false) : start).get<Index>();
    question.answers.push_back(text_of(answer.at("text")));
  }
  return question;
}

// The rows of one passage may be far apart, and it must still count once and be held out whole.
class PassageIndex {
 public:
  explicit PassageIndex(std::vector<Passage>& passages) : passages_(passages) {}

  std::vector<Question>& questions_about(std::string text) {
    const auto [place, is_new] = places_.try_emplace(std::move(text), passages_.size());
    if (is_new) passages_.push_back({place->first});
    return passages_[place->second].questions;
  }
  // An object with one question and its passage.
  void add_record(const Json& record, const Path& file, Index number) {
    questions_about(text_of(record.at(record.contains("passage") ? "passage" : "context")))
        .push_back(question_of(record, file.filename(), number));
  }

 private:
  std::vector<Passage>& passages_;
  std::unordered_map<std::string, std::size_t> places_;
};

std::string_view reason(const Json::exception& error) {
  const std::string_view message = error.what();
  return message.substr(message.find("] ") + 2, 200);
}

// Spreadsheets and pandas may have written it as 12.0.
std::optional<Index> start_in(const TableReader& table, std::string_view cell) {
  if (cell.empty()) return std::nullopt;
  Index start = 0;
  const auto [end, error] = std::from_chars(cell.data(), cell.data() + cell.size(), start);
  if (const std::string_view rest = cell.substr(end - cell.data());
      error == std::errc{} && (rest.empty() || rest == ".0" || rest == ",0"))
    return start;
  throw UsageError(
      "{}:{}: the answer's start is {}, but it must be a whole number; correct it, or leave it empty",
      table.name(), table.line(), excerpt(cell));
}

void read_table_of_questions(const Path& file, const DataSpec& data, std::vector<Passage>& passages,
                             Remarks& remarks) {
  enum { kPassage, kQuestion, kAnswer, kStart };
  TableReader table(file, data, question_columns());
  const auto cells_in = [&](std::size_t role) {
    if (!table.has(role)) return std::vector<std::string>{};
    const auto list = table.rows().list(table.first_column(role));
    return list ? *list : std::vector{std::string(table.cell(role))};
  };
  PassageIndex index(passages);
  while (table.next()) {
    const std::string padded(table.padded_cell(kPassage));
    const std::string_view passage = stripped(padded);
    std::vector<Question>& questions = index.questions_about(std::string(passage));
    if (const std::string_view text = table.cell(kQuestion);
        questions.empty() || questions.back().text != text) {
      const std::vector<std::string> starts = cells_in(kStart);
      std::optional<Index> start = starts.empty() ? std::nullopt : start_in(table, starts.front());
      if (start && !passage.empty())
        *start = std::max<Index>(*start, 0) - characters_before(padded, passage.data() - padded.data());
      questions.push_back({.place = fmt::format("{}:{}", file.filename().string(), table.line()),
                           .text = std::string(text),
                           .start = start});
    }
    for (const std::string& answer : cells_in(kAnswer)) {
      if (!answer.empty()) questions.back().answers.push_back(answer);
    }
  }
  table.report(remarks);
}

}  // namespace

ColumnRoles question_columns() {
  return {{.key = "passage",
           .usual_names = {"passage", "context"},
           .other_names = {"paragraph", "text", "document", "story", "article"},
           .usual_number = 1,
           .joins = true},
          {.key = "question",
           .usual_names = {"question"},
           .other_names = {"query", "questiontext", "prompt"},
           .usual_number = 2},
          {.key = "answer",
           .usual_names = {"answer", "answertext", "answerstext"},
           .other_names = {"answers", "span", "label"},
           .usual_number = 3},
          {.key = "start",
           .usual_names = {"answerstart", "answersanswerstart"},
           .other_names = {"start", "offset"},
           .required = false}};
}

bool read_records(const Path& file, const DataSpec& data, std::vector<Passage>& passages) {
  constexpr const char* kForm =
      R"(it must be like {"data": [{"paragraphs": [{"context": "...", "qas": [{"question": "...", "answers": [{"text": "..."}]}]}]}]}, or objects like {"context": "...", "question": "...", "answers": {"text": ["..."]}})";
  Index articles = 0;
  Index questions = 0;
  bool in_data = false;
  // Article by article: the whole document would take seven times the memory of its text.
  const auto take = [&](int depth, Json::parse_event_t event, const Json& parsed) {
    if (depth == 1 && event == Json::parse_event_t::key) in_data = parsed == "data";
    if (depth != 2 || event != Json::parse_event_t::object_end || !in_data) return true;
    ++articles;
    for (const Json& paragraph : parsed.at("paragraphs")) {
      Passage& passage = passages.emplace_back(Passage{text_of(paragraph.at("context"))});
      for (const Json& entry : paragraph.at("qas"))
        passage.questions.push_back(question_of(entry, file.filename(), ++questions));
    }
    return false;
  };
  PassageIndex index(passages);
  for (JsonRecords records(file, data, Index{1} << 30); records.next();) {
    try {
      const Json record = Json::parse(records.text(), take);
      if (record.value("data", Json()).is_array()) continue;
      const bool is_plain = !is_named_as_json_lines(file) && data.columns.empty() &&
                            record.contains("question") &&
                            (record.contains("context") || record.contains("passage"));
      if (questions == 0 && !is_plain && !record.value("answers", Json()).is_structured()) return false;
      index.add_record(record, file, ++questions);
    } catch (const Json::parse_error& error) {
      throw UsageError("{}:{}: this is not JSON ({}); {}", file.string(), records.line(), reason(error),
                       kForm);
    } catch (const Json::exception& error) {
      throw UsageError("{}:{}: {} is not in SQuAD's form ({}); {}", file.string(), records.line(),
                       articles > 0 ? fmt::format("article {}", articles) : "the record", reason(error),
                       kForm);
    }
  }
  if (questions == 0) throw UsageError("{} has no questions; {}", file.string(), kForm);
  return true;
}

void read_passages(const Path& file, const DataSpec& data, std::vector<Passage>& passages, Remarks& remarks) {
  if (!is_named_as_json(file) || !read_records(file, data, passages))
    read_table_of_questions(file, data, passages, remarks);
}

}  // namespace congru
