#include "data/tables/json_records.h"

#include <cctype>

#include "base/error.h"
#include "base/wording.h"

namespace congru {
namespace {

int change_of_depth(char letter) {
  if (letter == '{' || letter == '[') return 1;
  return letter == '}' || letter == ']' ? -1 : 0;
}

}  // namespace

void JsonRecords::refuse(std::string_view fault) const {
  throw UsageError("{}:{}: each record must be one whole JSON object, but {}; correct it", reader_.name(),
                   first_line_, fault);
}

bool JsonRecords::take(char& letter) {
  if (rest_.empty() && (rest_ = reader_.next()).empty()) return false;
  letter = rest_.front();
  rest_.remove_prefix(1);
  line_ += letter == '\n' ? 1 : 0;
  return true;
}

bool JsonRecords::find_start() {
  for (char letter = 0; take(letter);) {
    // Files that were joined keep their byte order marks.
    if (std::string_view(" \t\r\n\uFEFF").find(letter) != std::string_view::npos) continue;
    const bool is_first = std::exchange(first_line_, line_) == 0;
    if (letter == '{') return true;
    if (!(in_list_ ? letter == ',' || letter == ']' : letter == '[' && is_first))
      refuse("this is not an object");
    in_list_ = letter != ']';
  }
  if (in_list_) refuse("the file ends inside their list");
  return false;
}

bool JsonRecords::next() {
  constexpr Index kDeepest = 64;
  if (!find_start()) return false;
  text_ = "{";
  bool in_text = false;
  bool escaped = false;
  bool in_word = false;  // NaN or Infinity.
  for (Index depth = 1; depth > 0;) {
    char letter = 0;
    if (!take(letter) || (in_text && letter == '\n')) refuse("this one is not closed");
    if (std::ssize(text_) > most_bytes_)
      refuse(fmt::format("this one is longer than {}", in_units(most_bytes_)));
    in_word = in_word && std::isalpha(static_cast<unsigned char>(letter)) != 0;
    if (in_text) {
      in_text = escaped || letter != '"';
      escaped = !escaped && letter == '\\';
    } else if (!in_word && (letter == 'N' || letter == 'I')) {
      if (text_.back() == '-') text_.pop_back();
      text_ += "null";
      in_word = true;
    } else {
      in_text = letter == '"';
      depth += change_of_depth(letter);
      if (depth > kDeepest) refuse("this one is nested more than 64 deep");
    }
    if (!in_word) text_ += letter == '\n' ? ' ' : letter;
  }
  return true;
}

}  // namespace congru
