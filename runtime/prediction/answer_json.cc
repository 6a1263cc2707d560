#include "runtime/prediction/answer_json.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

namespace congru {

std::string json_string(std::string_view text) { return nlohmann::json(text).dump(); }

std::string answer_json(std::string_view key, std::string_view asked, const Answer& answer) {
  nlohmann::ordered_json fields{{"prediction", prediction_of(answer)}};
  if (!answer.ranked.empty()) fields["probability"] = answer.ranked.front().second;
  for (const auto& [name, probability] : answer.ranked)
    fields["top"].push_back({{"name", name}, {"probability", probability}});
  if (answer.log_probability) {
    fields["log_probability"] = *answer.log_probability;
    fields["cut"] = answer.cut;
  }
  if (answer.place) {
    fields["start"] = answer.place->first;
    fields["end"] = answer.place->end();
    fields["score"] = answer.score;
  }
  if (answer.popular) fields["popular"] = true;
  fields["tokens"] = answer.tokens;
  fields["unknown_tokens"] = answer.unknown_tokens;
  return fmt::format("{{\"{}\":{},{}", key, asked, fields.dump().substr(1));
}

}  // namespace congru
