#pragma once

#include <span>
#include <string>

#include "data/text/vocabulary.h"

namespace congru {

// The plain text of some tokens, on one line. Characters and subwords say where the spaces were. Between
// words there is always one, and around punctuation they go by English custom. If the tokens follow other
// text, the result does not show whether a space lies between the two.
std::string detokenize(std::span<const TokenId> ids, const Vocabulary& vocabulary, TokenKind kind);

}  // namespace congru
