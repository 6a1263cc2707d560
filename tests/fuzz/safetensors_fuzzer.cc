#include "base/error.h"
#include "base/temporary_folder.h"
#include "server/starting_weights.h"
#include "tests/fuzz/small_store.h"

// The input is a file for model.init.

namespace congru::test {
namespace {

void read_model(std::string_view input) {
  const TemporaryFolder folder;
  const Path path = folder.path() / "model";
  File::create(path).write(input);
  const SafetensorsReader reader(path);
  for (const auto& [name, entry] : reader.tensors()) {
    std::vector<float> values(element_count(entry.shape));
    reader.read(name, 0, values);
  }
  check_model_file(small_start().model_info, path);
}

}  // namespace
}  // namespace congru::test

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  try {
    congru::test::read_model({data, size});
  } catch (const congru::Error&) {
    // A refusal is the right answer to most inputs.
  }
  return 0;
}
