#include "worker/data/questions.h"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "base/error.h"
#include "base/wording.h"
#include "job/values.h"
#include "worker/data/table_reader.h"

namespace congru {
namespace {

using Json = nlohmann::json;

// The token folder keeps texts with a zero byte between them.
std::string text_of(const Json& value) { return replaced(value.get_ref<const std::string&>(), '\0', " "); }

Question question_of(const Json& entry, const std::string& file, Index number) {
  Question question{.name = std::to_string(number), .text = text_of(entry.at("question"))};
  if (entry.contains("id"))
    question.name = entry["id"].is_string() ? text_of(entry["id"]) : entry["id"].dump();
  question.place = fmt::format("{} (question {})", file, excerpt(question.name));
  for (const Json& answer : entry.value("answers", Json::array())) {
    if (question.answers.empty() && answer.contains("answer_start"))
      question.start = answer["answer_start"].get<Index>();
    question.answers.push_back(text_of(answer.at("text")));
  }
  return question;
}

std::string whole_text(const Path& file, const std::string& encoding) {
  constexpr Index kMostBytes = Index{1} << 30;
  TextReader reader = TextReader::open(file, encoding);
  std::string text;
  for (std::string_view part; !(part = reader.next()).empty();) {
    if (std::ssize(text += part) > kMostBytes)
      throw UsageError("{} has more than {} of JSON; split it, or save it as a .jsonl or .csv table",
                       file.string(), in_units(kMostBytes));
  }
  return text;
}

void read_squad(const Path& file, const DataSpec& data, std::vector<Passage>& passages) {
  constexpr const char* kForm =
      R"(it must be like {"data": [{"paragraphs": [{"context": "...", "qas": [{"question": "...", "answers": [{"text": "..."}]}]}]}]}; a file with an object on each line must be named .jsonl)";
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
  const auto reason = [](const Json::exception& error) {
    const std::string_view message = error.what();
    return message.substr(message.find("] ") + 2, 200);
  };
  try {
    const Json rest = Json::parse(whole_text(file, data.encoding), take);
  } catch (const Json::parse_error& error) {
    throw UsageError("{} is not JSON ({}); {}", file.string(), reason(error), kForm);
  } catch (const Json::exception& error) {
    throw UsageError("{}: article {} is not in SQuAD's form ({}); {}", file.string(), articles, reason(error),
                     kForm);
  }
  if (questions == 0) throw UsageError("{} has no questions; {}", file.string(), kForm);
}

// Spreadsheets and pandas may have written it as 12.0.
std::optional<Index> start_in(TableReader& table, std::size_t role) {
  const std::string_view cell = table.has(role) ? table.cell(role) : "";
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

void read_table(const Path& file, const DataSpec& data, std::vector<Passage>& passages, Remarks& remarks) {
  enum { kPassage, kQuestion, kAnswer, kStart };
  TableReader table(file, data, question_columns());
  const auto text_in = [&](std::size_t role) { return replaced(std::string(table.cell(role)), '\0', " "); };
  // The rows of one passage may be far apart, and it must still count once and be held out whole.
  std::unordered_map<std::string, std::size_t> places;
  while (table.next()) {
    const auto [place, is_new] = places.try_emplace(text_in(kPassage), passages.size());
    if (is_new) passages.push_back({place->first});
    std::vector<Question>& questions = passages[place->second].questions;
    if (std::string text = text_in(kQuestion); questions.empty() || questions.back().text != text) {
      questions.push_back({.place = fmt::format("{}:{}", file.filename().string(), table.line()),
                           .text = std::move(text),
                           .start = start_in(table, kStart)});
    }
    if (!table.cell(kAnswer).empty()) questions.back().answers.push_back(text_in(kAnswer));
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
           .usual_names = {"answer", "answertext"},
           .other_names = {"answers", "span", "label"},
           .usual_number = 3},
          {.key = "start",
           .usual_names = {"answerstart"},
           .other_names = {"start", "offset"},
           .required = false}};
}

bool is_named_as_squad(const Path& file) {
  const std::string name = ascii_lowercase(file.filename().string());
  return name.ends_with(".json") || name.ends_with(".json.gz");
}

void read_passages(const Path& file, const DataSpec& data, std::vector<Passage>& passages, Remarks& remarks) {
  is_named_as_squad(file) ? read_squad(file, data, passages) : read_table(file, data, passages, remarks);
}

}  // namespace congru
