#include "base/error.h"
#include "models/kind.h"

// The input is a job file. One that is accepted must come back the same from the text that a run records.

namespace congru::test {
namespace {

std::string resolved(std::string_view text) {
  Settings settings;
  settings.add_text(text, "job.toml", "/");
  return job_text(resolve_job(settings, Files::kMayBeGone));
}

}  // namespace
}  // namespace congru::test

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  std::string recorded;
  try {
    recorded = congru::test::resolved({data, size});
  } catch (const congru::UsageError&) {
    return 0;
  }
  congru::expect(congru::test::resolved(recorded) == recorded, "a recorded job to resolve to itself");
  return 0;
}
