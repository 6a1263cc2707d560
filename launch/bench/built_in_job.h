#pragma once

#include "job/settings.h"

namespace congru {

// A language model with two row-sparse tables of `words` rows, on a text that this writes into `folder`.
Settings built_in_job(Index words, const Path& folder);

}  // namespace congru
