#pragma once

#include <optional>

#include "data/corpus.h"

// What a scan found, kept beside its token ids, so that a run that resumes need not read its data again.

namespace congru {

// It changes if any of the job's files is written, moved or replaced, or is to be read otherwise.
std::string stamp_of_files(const Job& job);

// `stamp` is from before the scan.
void record_scan(const Corpus& corpus, const std::string& stamp, const Path& token_folder);

// Nothing if the stamp differs, or if anything that the scan wrote is missing or damaged.
std::optional<Corpus> recorded_scan(const Job& job, const std::string& stamp, const RunFiles& folder);

}  // namespace congru
