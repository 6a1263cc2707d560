#include "ops/cuda/fast_paths.h"

#include "base/error.h"
#include "ops/capabilities.h"

namespace congru::cuda {

void FastPaths::report_refusal(FastPath path, const std::string& reason) {
  if (modes_.at(path) == FastPathMode::kOnTrial) throw Error("{}", reason);
  if (!warned_.insert(path).second) return;
  fmt::print(stderr, "warning: {} is not used for some batches, since it does not run on them ({})\n",
             name_of(path), reason);
}

}  // namespace congru::cuda
