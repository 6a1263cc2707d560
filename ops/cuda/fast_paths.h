#pragma once

#include <map>
#include <set>
#include <string>

#include "ops/gru.h"

namespace congru::cuda {

// Which fast paths one GPU may take.
class FastPaths {
 public:
  void set(FastPath path, FastPathMode mode) { modes_[path] = mode; }
  bool allows(FastPath path) const { return modes_.contains(path) && modes_.at(path) != FastPathMode::kOff; }

  // A library has refused it. If this returns, the caller is to take the standard path.
  void report_refusal(FastPath path, const std::string& reason);

 private:
  std::map<FastPath, FastPathMode> modes_;
  std::set<FastPath> warned_;
};

}  // namespace congru::cuda
