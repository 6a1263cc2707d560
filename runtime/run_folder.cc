#include "runtime/run_folder.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "data/tables/formats.h"
#include "models/kind.h"

namespace congru {
namespace {

namespace fs = std::filesystem;

}  // namespace

Settings RunRecord::settings() const {
  Settings settings;
  settings.add_text(job, kRecordedJob, "/");
  settings = with_absent_keys(std::move(settings));
  if (format > 1) return settings;
  // Format 1 had no JSON Lines, so a language model read them as plain text.
  const Job began_with = resolve_job(settings, Files::kMayBeGone);
  if (began_with.data.form.is(ExampleForm::kRunningText) &&
      std::ranges::any_of(began_with.data.all_files(), is_named_as_json_lines))
    settings.add_override(R"(data.columns={ text = "none" })", kRecordedJob);
  return settings;
}

std::optional<RunRecord> RunFolder::read_record() const {
  if (!has_appeared(record())) return std::nullopt;
  try {
    const auto document = nlohmann::json::parse(read_file(record()));
    if (const int format = document.at("format"); format > kRunFormat) {
      throw UsageError("{} has format {}, but this congru reads up to {}; use a newer congru",
                       record().string(), format, kRunFormat);
    }
    return RunRecord{document.at("job"), document.at("fingerprint"), document.value("hardware", ""),
                     document.at("format")};
  } catch (const nlohmann::json::exception&) {
    throw UsageError(
        "{} is damaged; replace it with a copy of the newest checkpoint's manifest.json, or choose another "
        "--out",
        record().string());
  }
}

void RunFolder::write_record(const RunRecord& run) const {
  const nlohmann::json document = {
      {"format", kRunFormat}, {"fingerprint", run.fingerprint}, {"hardware", run.hardware}, {"job", run.job}};
  write_atomically(record(), document.dump(2) + "\n");
}

bool RunFolder::owns(const Path& path) const {
  const Path real = fs::weakly_canonical(fs::absolute(path));
  return std::ranges::any_of(
      std::vector{job(), vocabulary(), input_subwords(), target_subwords(), model(), metrics(), tasks(),
                  checkpoints(), secret(), contact(), ended_deployment(), tokens(), record()},
      [&](const Path& own) {
        const Path start = fs::weakly_canonical(fs::absolute(own));
        return std::ranges::mismatch(start, real).in1 == start.end();
      });
}

void RunFolder::check_vacant() const {
  for (const Path& path : {job(), vocabulary(), input_subwords(), target_subwords(), model(), metrics(),
                           tasks(), checkpoints(), tokens()}) {
    if (fs::exists(path)) {
      throw UsageError("{} is not a run folder, and a run would overwrite its {}; choose another --out",
                       root().string(), path.filename().string());
    }
  }
}

FolderLock::FolderLock(const RunFolder& folder) : folder_(folder) {
  const Path lock_file = fs::absolute(folder.lock());
  try {
    Path path;
    for (const Path& part : lock_file) {
      if (!has_appeared(path /= part)) made_.emplace_front(path, TemporaryPath::Removal::kIfEmpty);
    }
    fs::create_directories(folder.root());
    lock_ = File::append(lock_file);
  } catch (const fs::filesystem_error& error) {
    throw UsageError("cannot make the run folder {}: {}; choose another --out", folder.root().string(),
                     error.code().message());
  } catch (const Error& error) {
    throw UsageError("{}; choose another --out", error.what());
  }
  lock();
  remove_folder(new_tokens_.emplace(new_tokens()).path());
  fs::create_directory(new_tokens());
}

void FolderLock::lock() {
  const File::Lock lock = lock_.value().lock();
  locked_ = lock == File::Lock::kTaken;
  if (lock != File::Lock::kHeldElsewhere) return;
  for (TemporaryPath& path : made_) path.keep();
  throw UsageError("another congru is training in {}; wait for it, stop it, or choose another --out",
                   folder_.root().string());
}

FolderLock::~FolderLock() {
  new_tokens_.reset();
  // The lock's file goes while it is locked. NFS keeps it in the folder until it is closed.
  if (!made_.empty()) made_.pop_front();
  lock_.reset();
  while (!made_.empty()) made_.pop_front();
}

void FolderLock::commit() {
  for (TemporaryPath& path : made_) path.keep();
  if (keeps_tokens_) return new_tokens_.reset();
  remove_folder(folder_.tokens());
  rename_path(new_tokens(), folder_.tokens());
}

}  // namespace congru
