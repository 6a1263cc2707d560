#pragma once

#include "data/corpus.h"

namespace congru {

// A job's text as one stream of ids a split. It holds only the different tokens.
Corpus scan_text(const Job& job, const Path& token_folder);
// Only the test split, under a lexicon that is already fixed.
Corpus encode_text(const Job& job, const Lexicon& lexicon, const Path& token_folder);

// Whether a language model reads the file as a table with a text in each row, and not as plain text.
bool holds_texts_in_rows(const Path& path, const DataSpec& data);
// A file with nothing but white space is a UsageError.
void read_tokens(const Path& path, const DataSpec& data, const TextRules& rules, TokenSink& sink,
                 Remarks& remarks);

Path ids_file(const Path& token_folder, Split split);

}  // namespace congru
