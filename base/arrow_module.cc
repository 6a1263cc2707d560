#include "base/arrow_module.h"

#include <dlfcn.h>

namespace congru {

// The module stays loaded, since its objects and its errors point into it.
void* arrow_module_entry(const char* name, const Path& path) {
  void* const library = ::dlopen("libcongru_arrow.so", RTLD_NOW | RTLD_LOCAL);
  if (void* const entry = library == nullptr ? nullptr : ::dlsym(library, name)) return entry;
  throw UsageError(
      "{} needs Apache Arrow, which does not load ({}); run: pip install 'congru[parquet]', or see "
      "docs/installing.md",
      path.string(), ::dlerror());
}

}  // namespace congru
