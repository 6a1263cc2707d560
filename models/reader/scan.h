#pragma once

#include "data/corpus.h"
#include "data/holdout.h"
#include "models/reader/questions.h"

namespace congru::reader {

std::vector<Passage> passages_of(const DataSpec& data, Split split, Remarks& remarks);

// A passage counts once, however many questions it has.
std::vector<HoldoutKey> keys_of_passages(const DataSpec& data, std::span<const Passage> passages);
TokenCounter count_written_words(std::span<const Passage> passages, TokenKind tokens);

Corpus scan_questions(const Job& job, const Path& token_folder);

Corpus encode_questions(const Job& job, const Lexicon& lexicon, const Path& token_folder);

}  // namespace congru::reader
