#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "base/temporary_folder.h"

namespace congru::test {

// A test's own folder.
class Sandbox {
 public:
  Path operator/(const Path& name) const { return folder_.path() / name; }
  const Path& path() const { return folder_.path(); }
  std::string write(const Path& name, std::string_view bytes) const;

 private:
  TemporaryFolder folder_;
};

// Where the build put the program and the tests' data.
Path beside_tests(const Path& name);

// Lines of a small made-up language, in which a word tells much about the next.
std::string sample_text(Index lines, unsigned seed = 1, Index words = 40);

using TensorValues = std::map<std::string, std::vector<float>>;
TensorValues read_tensors(const Path& path);
// Euclidean, over all tensors.
double distance(const TensorValues& a, const TensorValues& b);

Path shard_file(const Path& checkpoint, Index shard);
// Changes the last 16 bytes of the first shard, in the newest whole checkpoint of that folder. It returns the
// checkpoint's name, or an empty text if there is none.
std::string damage_newest_checkpoint(const Path& folder);

// What `action` throws as an `Exception`.
template <class Exception>
std::string message_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Exception& error) {
    return error.what();
  }
  return "(nothing was thrown)";
}

testing::AssertionResult mentions(std::string_view text, const std::vector<std::string>& parts);

}  // namespace congru::test
