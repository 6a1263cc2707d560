#include "data/text/detokenizer.h"

#include <algorithm>

#include "base/line_reader.h"
#include "data/text/subwords.h"
#include "data/text/unicode.h"

namespace congru {
namespace {

std::string join_subwords(std::span<const TokenId> ids, const Vocabulary& vocabulary) {
  std::string bytes;
  for (const TokenId id : ids) {
    std::string_view piece = vocabulary.token(id);
    if (id >= Subwords::kBytes.first && id < Subwords::kBytes.end()) {
      bytes += static_cast<char>(id - Subwords::kBytes.first);
      continue;
    }
    if (piece.starts_with(Subwords::kWordStart)) {
      piece.remove_prefix(Subwords::kWordStart.size());
      bytes += ' ';
    }
    bytes += piece;
  }
  return std::string(stripped(printable(bytes)));
}

char32_t first_character(std::string_view token) {
  std::size_t at = 0;
  return token.empty() ? ' ' : next_character(token, at);
}

bool is_among(char32_t character, std::u32string_view characters) {
  return characters.find(character) != std::u32string_view::npos;
}

bool takes_no_spaces(char32_t character) {
  return is_among(character, U"-/_@，。、！？：；（）「」『』《》") || script_of(character) == Script::kHan ||
         script_of(character) == Script::kKana;
}

std::string join_at_punctuation(std::span<const TokenId> ids, const Vocabulary& vocabulary) {
  const auto start_of = [&](Index at) {
    return at >= 0 && at < std::ssize(ids) ? first_character(vocabulary.token(ids[at])) : U' ';
  };
  const auto is_digit = [](char32_t character) { return character >= '0' && character <= '9'; };
  std::string text;
  bool space_due = false;
  bool in_quotes = false;
  for (Index at = 0; at < std::ssize(ids); ++at) {
    const char32_t own = start_of(at);
    const bool inside_number =
        is_among(own, U".,:") && is_digit(start_of(at - 1)) && is_digit(start_of(at + 1));
    const bool joins_both = takes_no_spaces(own) || inside_number || is_among(own, U"'’");
    if (own == '"') in_quotes = !in_quotes;
    const bool closes = is_among(own, U".,:;!?%)]}»”…،؟।") || (own == '"' && !in_quotes);
    const bool opens = is_among(own, U"([{«“„¿¡$£#") || (own == '"' && in_quotes);
    if (space_due && !joins_both && !closes) text += ' ';
    text += vocabulary.token(ids[at]);
    space_due = !joins_both && !opens;
  }
  return text;
}

}  // namespace

std::string detokenize(std::span<const TokenId> ids, const Vocabulary& vocabulary, TokenKind kind) {
  if (kind == TokenKind::kSubword) return join_subwords(ids, vocabulary);
  if (kind == TokenKind::kPunctuation) return join_at_punctuation(ids, vocabulary);
  std::string text;
  for (const TokenId id : ids) {
    text += vocabulary.token(id);
    if (kind == TokenKind::kWord && !text.ends_with(' ')) text += ' ';
  }
  if (kind == TokenKind::kWord && !text.empty()) text.pop_back();
  return text;
}

}  // namespace congru
