#include "models/decoding/bleu_tokens.h"

#include <algorithm>
#include <array>
#include <utility>

#include "data/text/unicode.h"

namespace congru {
namespace {

using Text = std::u32string;

bool is_ascii_digit(char32_t character) { return character >= '0' && character <= '9'; }
bool is_point(char32_t character) { return character == '.' || character == ','; }

// ASCII punctuation, but for the apostrophe, the comma, the hyphen and the full stop.
bool is_symbol(char32_t character) {
  return std::u32string_view(U"!\"#$%&()*+/:;<=>?@[\\]^_`{|}~").find(character) != std::u32string_view::npos;
}

// sacreBLEU means to take the rare characters from U+20000 on, but its code takes U+2001 to U+2A6D, which has
// quotes, dashes and arrows. Equal scores need the same.
bool counts_as_chinese(char32_t character) {
  constexpr std::array<std::pair<char32_t, char32_t>, 13> kRanges{{{0x2001, 0x2A6D},
                                                                   {0x2E80, 0x2FDF},
                                                                   {0x2FF0, 0x303F},
                                                                   {0x3100, 0x312F},
                                                                   {0x31A0, 0x31EF},
                                                                   {0x3200, 0x4DB5},
                                                                   {0x4E00, 0x9FBB},
                                                                   {0xF900, 0xFA2D},
                                                                   {0xFA30, 0xFA6A},
                                                                   {0xFA70, 0xFAD9},
                                                                   {0xFE10, 0xFE1F},
                                                                   {0xFE30, 0xFE4F},
                                                                   {0xFF00, 0xFFEF}}};
  return std::ranges::any_of(
      kRanges, [&](const auto& range) { return character >= range.first && character <= range.second; });
}

template <class Matches>
Text set_apart(const Text& text, const Matches& matches) {
  Text result;
  for (const char32_t character : text)
    result += matches(character) ? Text{' ', character, ' '} : Text{character};
  return result;
}

// Puts a space into each pair that matches, and one before or after it. Pairs do not overlap, as a regular
// expression's matches would not.
template <class Matches>
Text split_pairs(const Text& text, bool space_before, const Matches& matches) {
  Text result;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (at + 1 == text.size() || !matches(text[at], text[at + 1])) {
      result += text[at];
      continue;
    }
    const Text pair{text[at], ' ', text[at + 1]};
    result += space_before ? U' ' + pair : pair + U' ';
    ++at;
  }
  return result;
}

// The rules of WMT's mteval-v13a. A full stop or a comma between two digits stays where it is.
Text split_punctuation(Text text) {
  text = set_apart(text, is_symbol);
  text = split_pairs(text, false, [](char32_t a, char32_t b) { return !is_ascii_digit(a) && is_point(b); });
  text = split_pairs(text, true, [](char32_t a, char32_t b) { return is_point(a) && !is_ascii_digit(b); });
  return split_pairs(text, false, [](char32_t a, char32_t b) { return is_ascii_digit(a) && b == '-'; });
}

Text without_markup(Text text) {
  constexpr std::array<std::pair<std::u32string_view, std::u32string_view>, 6> kReplacements{
      {{U"<skipped>", U""},
       {U"-\n", U""},
       {U"&quot;", U"\""},
       {U"&amp;", U"&"},
       {U"&lt;", U"<"},
       {U"&gt;", U">"}}};
  for (const auto& [from, to] : kReplacements) {
    for (std::size_t at = 0; (at = text.find(from, at)) != Text::npos; at += to.size())
      text.replace(at, from.size(), to);
  }
  return text;
}

}  // namespace

BleuTokens bleu_tokenizer(const DataSpec& data, const Vocabulary& target) {
  if (data.bleu != BleuTokens::kAuto) return data.bleu;
  if (data.target_tokens() == TokenKind::kWord) return BleuTokens::kNone;
  if (data.target_tokens() == TokenKind::kChar) return BleuTokens::kChar;
  std::array<Index, 4> letters{};  // By script.
  for (Index id = 0; id < target.size(); ++id) {
    const std::string_view token = target.token(id);
    for (std::size_t at = 0; at < token.size() && !token.starts_with('<');) {
      const char32_t character = next_character(token, at);
      if (is_word_character(character)) ++letters.at(static_cast<std::size_t>(script_of(character)));
    }
  }
  const auto [han, kana, southeast_asian, other] = letters;
  if (han + kana + southeast_asian <= other / 2) return BleuTokens::k13a;
  return 10 * (kana + southeast_asian) > han ? BleuTokens::kChar : BleuTokens::kZh;
}

std::vector<std::string> bleu_tokens(std::string_view text, BleuTokens tokenizer) {
  Text spaced;
  for (std::size_t at = 0; at < text.size();) spaced += next_character(text, at);
  if (tokenizer == BleuTokens::k13a) spaced = split_punctuation(U' ' + without_markup(spaced) + U' ');
  if (tokenizer == BleuTokens::kZh) spaced = split_punctuation(set_apart(spaced, counts_as_chinese));
  if (tokenizer == BleuTokens::kChar) spaced = set_apart(spaced, [](char32_t /*character*/) { return true; });
  std::vector<std::string> tokens;
  bool in_token = false;
  for (const char32_t character : spaced) {
    if (!std::exchange(in_token, !is_space(character)) && in_token) tokens.emplace_back();
    if (in_token) append_character(tokens.back(), character);
  }
  return tokens;
}

}  // namespace congru
