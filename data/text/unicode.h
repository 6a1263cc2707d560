#pragma once

#include <string>
#include <string_view>

#include "job/job.h"

// What Congru needs of Unicode. Texts are valid UTF-8 unless it says otherwise.

namespace congru {

// Moves `at` past one character.
char32_t next_character(std::string_view text, std::size_t& at);
void append_character(std::string& text, char32_t character);

bool is_ascii(std::string_view text);
bool is_space(char32_t character);
// A letter, a mark or a digit.
bool is_word_character(char32_t character);

enum class Script : std::uint8_t {
  kHan,
  kKana,
  kSoutheastAsian,
  kOther
};  // All but the last have no spaces.
Script script_of(char32_t character);

std::string normalized(std::string_view text, Normalization form);
std::string lowercased(std::string_view text, bool turkish = false);
// Equal for texts that differ only in case, or in how Unicode spells their letters.
std::string folded(std::string_view text);
// Of any bytes. It drops those that make no character, and turns control characters but tabs into spaces.
std::string printable(std::string_view bytes);

}  // namespace congru
