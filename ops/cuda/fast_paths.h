#pragma once

#include <map>
#include <set>

#include "base/error.h"
#include "ops/capabilities.h"

namespace congru::cuda {

// Which fast paths one GPU may take.
class FastPaths {
 public:
  void set(FastPath path, FastPathMode mode) { modes_[path] = mode; }
  bool allows(FastPath path) const { return modes_.contains(path) && modes_.at(path) != FastPathMode::kOff; }

  // A library has refused it. If this returns, the caller is to take the standard path.
  void report_refusal(FastPath path, const std::string& reason) {
    if (modes_.at(path) == FastPathMode::kOnTrial) throw Error("{}", reason);
    if (!warned_.insert(path).second) return;
    fmt::print(stderr, "warning: {} is not used for some batches, since it does not run on them ({})\n",
               name_of(path), reason);
  }

 private:
  std::map<FastPath, FastPathMode> modes_;
  std::set<FastPath> warned_;
};

}  // namespace congru::cuda
