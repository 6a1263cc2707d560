#include "data/text/unicode.h"

#include <unicode/bytestream.h>
#include <unicode/casemap.h>
#include <unicode/normalizer2.h>
#include <unicode/uchar.h>
#include <unicode/uscript.h>
#include <unicode/utf8.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "job/values.h"

namespace congru {
namespace {

icu::StringPiece piece_of(std::string_view text) {
  return {text.data(), static_cast<std::int32_t>(text.size())};
}

std::string normalized_by(const icu::Normalizer2* (*instance)(UErrorCode&), std::string_view text) {
  std::string result;
  icu::StringByteSink<std::string> bytes(&result);
  UErrorCode status = U_ZERO_ERROR;
  const icu::Normalizer2* normalizer = instance(status);
  expect(U_SUCCESS(status) != 0, "ICU to have its data");
  // Ordering a run of combining marks takes the square of its length, so one that no language has is cut.
  constexpr std::size_t kPartBytes = 512;
  while (!text.empty()) {
    std::size_t end = 0;
    for (std::size_t next = 0; end < text.size() && end < 2 * kPartBytes; end = next) {
      const auto character = static_cast<UChar32>(next_character(text, next));
      if (end >= kPartBytes && normalizer->hasBoundaryBefore(character) != 0) break;
    }
    normalizer->normalizeUTF8(0, piece_of(text.substr(0, end)), bytes, nullptr, status);
    text.remove_prefix(std::min(end, text.size()));
  }
  return result;
}

}  // namespace

char32_t next_character(std::string_view text, std::size_t& at) {
  UChar32 character = 0;
  U8_NEXT_UNSAFE(text.data(), at, character);
  return character;
}

void append_character(std::string& text, char32_t character) {
  std::array<char, U8_MAX_LENGTH> bytes{};
  std::size_t size = 0;
  U8_APPEND_UNSAFE(bytes, size, character);
  text.append(bytes.data(), size);
}

bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](char byte) { return static_cast<unsigned char>(byte) < 0x80; });
}

bool is_space(char32_t character) {
  return character == ' ' || u_isspace(static_cast<UChar32>(character)) != 0;
}

bool is_word_character(char32_t character) {
  return (U_GET_GC_MASK(static_cast<UChar32>(character)) & (U_GC_L_MASK | U_GC_M_MASK | U_GC_N_MASK)) != 0;
}

Script script_of(char32_t character) {
  UErrorCode status = U_ZERO_ERROR;
  switch (uscript_getScript(static_cast<UChar32>(character), &status)) {
    case USCRIPT_HAN:
      return Script::kHan;
    case USCRIPT_HIRAGANA:
    case USCRIPT_KATAKANA:
      return Script::kKana;
    case USCRIPT_THAI:
    case USCRIPT_LAO:
    case USCRIPT_KHMER:
    case USCRIPT_MYANMAR:
      return Script::kSoutheastAsian;
    default:
      return Script::kOther;
  }
}

std::string normalized(std::string_view text, Normalization form) {
  if (form == Normalization::kNone || is_ascii(text)) return std::string(text);
  return normalized_by(
      form == Normalization::kNfc ? icu::Normalizer2::getNFCInstance : icu::Normalizer2::getNFKCInstance,
      text);
}

std::string lowercased(std::string_view text, bool turkish) {
  if (!turkish && is_ascii(text)) return ascii_lowercase(text);
  std::string result;
  icu::StringByteSink<std::string> bytes(&result);
  UErrorCode status = U_ZERO_ERROR;
  icu::CaseMap::utf8ToLower(turkish ? "tr" : "", 0, piece_of(text), bytes, nullptr, status);
  expect(U_SUCCESS(status) != 0, "ICU to lowercase valid text");
  return result;
}

std::string folded(std::string_view text) {
  return is_ascii(text) ? ascii_lowercase(text)
                        : normalized_by(icu::Normalizer2::getNFKCCasefoldInstance, text);
}

std::string printable(std::string_view bytes) {
  std::string text;
  const auto* data = reinterpret_cast<const std::uint8_t*>(bytes.data());
  for (std::int32_t at = 0, size = piece_of(bytes).length(); at < size;) {
    UChar32 character = 0;
    U8_NEXT(data, at, size, character);
    if (character >= 0) append_character(text, character < ' ' && character != '\t' ? ' ' : character);
  }
  return text;
}

}  // namespace congru
