#include "data/text/tokenizer.h"

#include <algorithm>

#include "base/error.h"
#include "data/text/unicode.h"

namespace congru {

std::string TextRules::prepared(std::string_view text) const {
  std::string result = normalized(text, normalize);
  if (!lowercase) return result;
  result = lowercased(result, turkish);
  if (normalize == Normalization::kNone) return result;
  // Unicode lowercases the Turkish capital I with a dot to an i with a second dot, which nobody types.
  for (std::size_t at = 0; (at = result.find("i\u0307", at)) != std::string::npos;) result.erase(++at, 2);
  return result;
}

Tokenizer::Tokenizer(TextRules rules, std::string source, TokenSink& sink)
    : rules_(std::move(rules)),
      characters_(rules_.tokens == TokenKind::kChar),
      source_(std::move(source)),
      sink_(sink) {}

void Tokenizer::feed(std::string_view text) {
  // Where spaces are tokens too and no word is lowercased, a run of ASCII need not be cut at them.
  const signed char lowest = characters_ && !rules_.lowercase ? ' ' : ' ' + 1;
  std::size_t word_start = 0;
  for (std::size_t at = 0; at < text.size();) {
    while (at < text.size() && static_cast<signed char>(text[at]) >= lowest) ++at;
    if (at == text.size()) break;
    const std::size_t start = at;
    if (text[at] == ' ') {
      ++at;
    } else if (!is_space(next_character(text, at)) ||
               (rules_.is_exact && text[start] != '\n' && text[start] != '\r')) {
      continue;
    }
    end_word(text.substr(word_start, start - word_start));
    word_start = at;
    if (text[start] == '\n' || text[start] == '\r') {
      end_line();
      if (text[start] == '\n') ++line_;
    } else if (characters_) {
      sink_.token(normalized(text.substr(start, at - start), rules_.normalize));
      line_has_tokens_ = true;
    } else {
      ++spaces_;
    }
  }
  started_word_ += text.substr(word_start);
  if (started_word_.size() > kLongestWord) end_word({});
}

void Tokenizer::finish() {
  end_word({});
  if (line_has_tokens_) end_line();
  spaces_ = 0;
}

void Tokenizer::end_line() {
  if (line_has_tokens_ || characters_) sink_.end_line();
  line_has_tokens_ = false;
  spaces_ = 0;
}

void Tokenizer::end_word(std::string_view rest) {
  std::string_view word = started_word_.empty() ? rest : started_word_ += rest;
  if (word.empty()) return;
  if (rules_.tokens == TokenKind::kWord && word.size() > kLongestWord) {
    throw UsageError(
        "{}:{}: a word is longer than {} bytes; put spaces between the words, or set data.tokens = \"char\"",
        source_, line_, kLongestWord);
  }
  // A word's first piece has one space of its own.
  for (Index space = line_has_tokens_ ? 1 : 0; rules_.is_exact && rules_.subwords && space < spaces_; ++space)
    sink_.token(Subwords::kWordStart);
  spaces_ = 0;
  line_has_tokens_ = true;
  saw_text_ = saw_text_ || word.find_first_not_of(' ') != std::string_view::npos;
  const auto may_change = [&](char byte) {
    return static_cast<unsigned char>(byte) >= 0x80 || (rules_.lowercase && byte >= 'A' && byte <= 'Z');
  };
  if ((rules_.lowercase || rules_.normalize != Normalization::kNone) &&
      std::ranges::any_of(word, may_change)) {
    word = prepared_ = rules_.prepared(word);
    // NFKC spells some characters with a space.
    for (std::size_t space = 0; !characters_ && (space = word.find(' ')) != std::string_view::npos;) {
      if (space > 0) split_word(word.substr(0, space));
      word.remove_prefix(space + 1);
    }
  }
  if (!word.empty()) split_word(word);
  started_word_.clear();
}

void Tokenizer::split_word(std::string_view word) {
  if (characters_) return split_characters(word);
  if (rules_.tokens == TokenKind::kPunctuation) return split_at_punctuation(word);
  if (!rules_.subwords) return sink_.token(rules_.end_is_a_word && word == "<eos>" ? kLiteralEnd : word);
  for (const std::string& piece :
       rules_.is_exact ? rules_.subwords->spell(word) : rules_.subwords->split(word))
    sink_.token(piece);
}

void Tokenizer::split_characters(std::string_view word) {
  if (is_ascii(word)) return sink_.letters(word);
  for (std::size_t at = 0; at < word.size();) {
    const std::size_t start = at;
    next_character(word, at);
    sink_.token(word.substr(start, at - start));
  }
}

void Tokenizer::split_at_punctuation(std::string_view word) {
  std::size_t run = 0;  // Where the present letters and digits began.
  for (std::size_t at = 0; at < word.size();) {
    const std::size_t start = at;
    if (is_word_character(next_character(word, at))) continue;
    if (start > run) sink_.token(word.substr(run, start - run));
    sink_.token(word.substr(start, at - start));
    run = at;
  }
  if (run < word.size()) sink_.token(word.substr(run));
}

void Splitter::split(std::string_view text, Index line, const Visit& visit) {
  one_line_ = text;
  std::ranges::replace_if(
      one_line_, [](char letter) { return letter == '\n' || letter == '\r'; }, ' ');
  visit_ = &visit;
  tokenizer_.set_line(line);
  tokenizer_.feed(one_line_);
  tokenizer_.finish();
}

}  // namespace congru
