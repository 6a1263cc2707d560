#pragma once

#include "base/file.h"

// Apache Arrow's libraries are large, and few jobs need them, so what uses them is a module that is loaded
// when a Parquet file, an Arrow file or a URL is opened.

namespace congru {

// A function of the module. If that does not load, it is a UsageError which says that `path` needs it.
void* arrow_module_entry(const char* name, const Path& path);

}  // namespace congru
