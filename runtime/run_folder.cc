#include "runtime/run_folder.h"

#include <sys/file.h>

#include <cerrno>
#include <nlohmann/json.hpp>
#include <thread>

#include "base/error.h"
#include "base/stopwatch.h"
#include "job/job_file.h"

namespace congru {
namespace {

namespace fs = std::filesystem;

constexpr int kFormat = 1;
// A process that was killed a moment ago may still hold the lock.
constexpr double kLockWaitSeconds = 1;

}  // namespace

Settings RunRecord::settings() const {
  Settings settings;
  settings.add_text(job, kRecordedJob, "/");
  return settings;
}

std::optional<RunRecord> RunFolder::read_record() const {
  if (!fs::exists(record())) return std::nullopt;
  try {
    const auto document = nlohmann::json::parse(read_file(record()));
    if (const int format = document.at("format"); format > kFormat) {
      throw UsageError("{} has format {}, but this congru reads up to {}; use a newer congru",
                       record().string(), format, kFormat);
    }
    return RunRecord{document.at("job"), document.at("fingerprint"), document.value("hardware", "")};
  } catch (const nlohmann::json::exception&) {
    throw UsageError(
        "{} is damaged; replace it with a copy of the newest checkpoint's manifest.json, or choose another "
        "--out",
        record().string());
  }
}

void RunFolder::write_record(const RunRecord& run) const {
  const nlohmann::json document = {
      {"format", kFormat}, {"fingerprint", run.fingerprint}, {"hardware", run.hardware}, {"job", run.job}};
  write_atomically(record(), document.dump(2) + "\n");
}

void RunFolder::check_vacant() const {
  for (const Path& path : {job(), vocabulary(), model(), metrics(), tasks(), checkpoints(), tokens()}) {
    if (fs::exists(path)) {
      throw UsageError("{} is not a run folder, and a run would overwrite its {}; choose another --out",
                       root_.string(), path.filename().string());
    }
  }
}

FolderLock::FolderLock(const RunFolder& folder) : folder_(folder) {
  const Path lock_file = fs::absolute(folder.root()) / ".lock";
  try {
    for (Path path = lock_file; !fs::exists(path); path = path.parent_path()) made_.push_back(path);
    fs::create_directories(folder.root());
    lock_ = File::append(lock_file);
  } catch (const fs::filesystem_error& error) {
    throw UsageError("cannot make the run folder {}: {}; choose another --out", folder.root().string(),
                     error.code().message());
  } catch (const Error& error) {
    throw UsageError("{}; choose another --out", error.what());
  }
  lock();
  fs::remove_all(new_tokens());
  fs::create_directory(new_tokens());
}

void FolderLock::lock() {
  for (const Stopwatch watch; watch.seconds() < kLockWaitSeconds;) {
    locked_ = ::flock(lock_->descriptor(), LOCK_EX | LOCK_NB) == 0;
    if (locked_ || errno != EWOULDBLOCK) return;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  throw UsageError("another congru is training in {}; wait for it, stop it, or choose another --out",
                   folder_.root().string());
}

FolderLock::~FolderLock() {
  std::error_code ignored;
  fs::remove_all(new_tokens(), ignored);
  for (const Path& path : made_) fs::remove(path, ignored);
}

void FolderLock::commit() {
  made_.clear();
  fs::remove_all(folder_.tokens());
  fs::rename(new_tokens(), folder_.tokens());
}

}  // namespace congru
