#pragma once

#include "runtime/prediction/request_source.h"

namespace congru {

// A table's rows, which are streamed and come back with the prediction added. Or, for sessions, the
// sessions of a table of events, which is sorted in the folder `scratch` and gives a row for each session and
// rank.
std::unique_ptr<RequestSource> open_table(const DataSpec& data, const InputOptions& options,
                                          const Path& scratch);

}  // namespace congru
