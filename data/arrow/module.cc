#include "data/arrow/module.h"

#include <dlfcn.h>

#include "base/scan_progress.h"

namespace congru {

// The module stays loaded, since its rows and its errors point into it.
std::unique_ptr<Rows> open_arrow_rows(const Path& path, ScanProgress* progress) {
  void* const library = ::dlopen("libcongru_arrow.so", RTLD_NOW | RTLD_LOCAL);
  void* const entry = library == nullptr ? nullptr : ::dlsym(library, kArrowModuleEntry);
  if (entry == nullptr) {
    throw UsageError(
        "{} needs Apache Arrow, which does not load ({}); run: pip install 'congru[parquet]', or see "
        "docs/installing.md",
        path.string(), ::dlerror());
  }
  return reinterpret_cast<OpenArrowRows* (*)()>(entry)()(path, [=](double share) {
    if (progress != nullptr) progress->reading(path, share);
  });
}

}  // namespace congru
