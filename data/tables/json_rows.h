#pragma once

#include <memory>

#include "data/tables/rows.h"

namespace congru {

bool is_json_object(std::string_view line);
// Whether its first line that is not blank is such an object.
bool begins_as_json(const Path& path, const DataSpec& data);

// The columns are the fields of the first 200 objects.
std::unique_ptr<Rows> open_json_rows(const Path& path, const DataSpec& data);

}  // namespace congru
