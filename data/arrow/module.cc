#include "data/arrow/module.h"

#include "base/arrow_module.h"
#include "base/scan_progress.h"

namespace congru {

std::unique_ptr<Rows> open_arrow_rows(const Path& path, ScanProgress* progress) {
  void* const entry = arrow_module_entry(kArrowModuleEntry, path);
  return reinterpret_cast<OpenArrowRows* (*)()>(entry)()(path, [=](double share) {
    if (progress != nullptr) progress->reading(path, share);
  });
}

}  // namespace congru
