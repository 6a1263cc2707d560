#include "worker/data/tokenizer.h"

#include <unicode/bytestream.h>
#include <unicode/casemap.h>
#include <unicode/normalizer2.h>
#include <unicode/uchar.h>
#include <unicode/utf8.h>

#include <algorithm>

#include "base/error.h"
#include "base/text_reader.h"

namespace congru {
namespace {

bool is_ascii(char byte) { return static_cast<unsigned char>(byte) < 0x80; }

// Moves `at` past one character.
UChar32 next_character(std::string_view text, std::size_t& at) {
  UChar32 character = 0;
  U8_NEXT_UNSAFE(text.data(), at, character);
  return character;
}

}  // namespace

Tokenizer::Tokenizer(const DataSpec& data, std::string source, TokenSink& sink)
    : characters_(data.tokens == TokenKind::kChar),
      lowercase_(data.lowercase),
      source_(std::move(source)),
      sink_(sink) {}

void Tokenizer::feed(std::string_view text) {
  std::size_t word_start = 0;
  for (std::size_t at = 0; at < text.size();) {
    // Where spaces are tokens too and no word is lowercased, a run of ASCII need not be cut at them.
    const signed char lowest = characters_ && !lowercase_ ? ' ' : ' ' + 1;
    while (at < text.size() && static_cast<signed char>(text[at]) >= lowest) ++at;
    if (at == text.size()) break;
    const std::size_t start = at;
    const UChar32 character = next_character(text, at);
    if (character != ' ' && u_isspace(character) == 0) continue;
    end_word(text.substr(word_start, start - word_start));
    word_start = at;
    if (character == '\n') {
      end_line();
    } else if (characters_) {
      sink_.token(text.substr(start, at - start));
      line_has_tokens_ = true;
    }
  }
  started_word_ += text.substr(word_start);
  if (started_word_.size() > kLongestWord) end_word({});
}

void Tokenizer::finish() {
  end_word({});
  if (line_has_tokens_) end_line();
}

void Tokenizer::end_line() {
  if (line_has_tokens_ || characters_) sink_.end_line();
  line_has_tokens_ = false;
  ++line_;
}

void Tokenizer::end_word(std::string_view rest) {
  std::string_view word = started_word_.empty() ? rest : started_word_ += rest;
  if (word.empty()) return;
  if (!characters_ && word.size() > kLongestWord) {
    throw UsageError(
        "{}:{}: a word is longer than {} bytes; put spaces between the words, or set data.tokens = \"char\"",
        source_, line_, kLongestWord);
  }
  if (lowercase_) word = lowercased(word);
  if (characters_ && std::ranges::all_of(word, is_ascii)) {
    sink_.letters(word);
  } else if (characters_) {
    for (std::size_t at = 0; at < word.size();) {
      const std::size_t start = at;
      next_character(word, at);
      sink_.token(word.substr(start, at - start));
    }
  } else {
    sink_.token(word);
  }
  started_word_.clear();
  line_has_tokens_ = true;
  saw_text_ = saw_text_ || word.find_first_not_of(' ') != std::string_view::npos;
}

std::string_view Tokenizer::lowercased(std::string_view word) {
  if (std::ranges::all_of(word, [](char byte) { return is_ascii(byte) && (byte < 'A' || byte > 'Z'); })) {
    return word;
  }
  lowered_.clear();
  icu::StringByteSink<std::string> bytes(&lowered_);
  UErrorCode status = U_ZERO_ERROR;
  icu::CaseMap::utf8ToLower("", 0, {word.data(), static_cast<std::int32_t>(word.size())}, bytes, nullptr,
                            status);
  expect(U_SUCCESS(status) != 0, "ICU to lowercase valid text");
  return lowered_;
}

void Splitter::split(std::string_view text, Index line, const Visit& visit) {
  one_line_ = text;
  std::ranges::replace(one_line_, '\n', ' ');
  visit_ = &visit;
  tokenizer_.set_line(line);
  tokenizer_.feed(one_line_);
  tokenizer_.finish();
}

std::string folded(std::string_view text) {
  std::string result;
  icu::StringByteSink<std::string> bytes(&result);
  UErrorCode status = U_ZERO_ERROR;
  const icu::Normalizer2* normalizer = icu::Normalizer2::getNFKCCasefoldInstance(status);
  expect(U_SUCCESS(status) != 0, "ICU to have its data");
  normalizer->normalizeUTF8(0, {text.data(), static_cast<std::int32_t>(text.size())}, bytes, nullptr, status);
  return result;
}

void read_tokens(const Path& path, const DataSpec& data, TokenSink& sink) {
  TextReader reader = TextReader::open(path, data.encoding);
  Tokenizer tokenizer(data, reader.name(), sink);
  for (std::string_view text = reader.next(); !text.empty(); text = reader.next()) tokenizer.feed(text);
  tokenizer.finish();
  if (!tokenizer.saw_text()) throw UsageError("{} is empty; name a file that holds text", reader.name());
}

}  // namespace congru
