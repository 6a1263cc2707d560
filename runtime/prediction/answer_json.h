#pragma once

#include <span>
#include <string>
#include <string_view>

#include "models/line_predictor.h"

namespace congru {

// In quotes.
std::string json_string(std::string_view text);

// The likeliest label or item as it is spelt, or else the text.
inline const std::string& prediction_of(const Answer& answer) {
  return answer.ranked.empty() ? answer.text : answer.ranked.front().first;
}

// The object that --json prints. Its first field is `key`, with the JSON of what was asked.
std::string answer_json(std::string_view key, std::string_view asked, const Answer& answer);

}  // namespace congru
