#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "data/text/vocabulary.h"

namespace congru {

// What data.bleu = "auto" stands for, by the target's tokens and the script of its vocabulary.
BleuTokens bleu_tokenizer(const DataSpec& data, const Vocabulary& target);

// As sacreBLEU's tokenizer of that name splits the text.
std::vector<std::string> bleu_tokens(std::string_view text, BleuTokens tokenizer);

}  // namespace congru
