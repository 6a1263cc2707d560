#include "saves/file_system.h"

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cerrno>

#include "base/arrow_module.h"
#include "base/process.h"

namespace congru {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kAfterScheme = "://";

class LocalOutput final : public OutputFile {
 public:
  explicit LocalOutput(const Path& path) : file_(File::create(path)) {}
  LocalOutput(const LocalOutput&) = delete;
  ~LocalOutput() override {
    std::error_code ignored;
    if (!is_finished_) fs::remove(file_.path(), ignored);
  }

  void write(std::span<const std::byte> bytes) override {
    constexpr Index kFlushBytes = 8 << 20;
    file_.write(bytes);
    if ((bytes_not_flushed_ += std::ssize(bytes)) < kFlushBytes) return;
    file_.flush_in_background();
    bytes_not_flushed_ = 0;
  }
  void finish() override {
    file_.sync();
    file_.close();
    is_finished_ = true;
  }

 private:
  File file_;
  Index bytes_not_flushed_ = 0;
  bool is_finished_ = false;
};

class LocalFiles final : public FileSystem {
 public:
  bool exists(const Path& path) const override { return has_appeared(path); }
  std::vector<std::string> names_in(const Path& folder) const override {
    std::vector<std::string> names;
    std::error_code error;
    if (!has_appeared(folder / ".")) return names;
    for (const Path& path : fs::directory_iterator(folder, error)) names.push_back(path.filename());
    if (error && has_appeared(folder)) throw Error("cannot read {}: {}", folder.string(), error.message());
    return names;
  }
  std::unique_ptr<InputFile> open(const Path& path) const override {
    return std::make_unique<File>(File::open(path));
  }
  std::string read(const Path& path) const override { return read_file(path); }

  std::unique_ptr<OutputFile> create(const Path& path) const override {
    return std::make_unique<LocalOutput>(path);
  }
  void write_atomically(const Path& path, std::string_view text) const override {
    congru::write_atomically(path, text);
  }
  void make_folder(const Path& folder) const override {
    std::error_code error;
    fs::create_directories(folder, error);
    if (!error && ::access(folder.c_str(), W_OK) != 0) error = {errno, std::generic_category()};
    if (error) throw Error("cannot write to {}: {}", folder.string(), error.message());
  }
  void sync_folder(const Path& folder) const override { congru::sync_folder(folder); }
  void rename_folder(const Path& from, const Path& to) const override { rename_path(from, to); }
  void remove_file(const Path& path) const override { fs::remove(path); }
  void remove_folder(const Path& folder) const override {
    if (has_appeared(folder / ".")) congru::remove_folder(folder);
  }

  std::shared_ptr<void> hold(const Path& path) const override {
    File file = File::open(path);
    if (file.lock_for_reading() == File::Lock::kHeldElsewhere) return nullptr;
    return std::make_shared<HeldFile>(std::move(file));
  }
  bool remove_unless_held(const Path& path) const override {
    File file = File::update(path);
    if (file.lock(0) == File::Lock::kHeldElsewhere) return false;
    fs::remove(path);
    return true;
  }
};

}  // namespace

bool is_url(const Path& path) { return path.native().find(kAfterScheme) != std::string::npos; }

Path full_folder_name(const Path& folder) {
  if (!is_url(folder)) return (fs::absolute(folder) / "").lexically_normal().parent_path();
  const std::string& url = folder.native();
  std::string scheme = url.substr(0, url.find(kAfterScheme));
  const std::string rest = url.substr(scheme.size() + kAfterScheme.size());
  std::ranges::transform(scheme, scheme.begin(), [](unsigned char letter) { return std::tolower(letter); });
  const std::size_t at = rest.find('@');
  if (rest.find('?') != std::string::npos || (at != std::string::npos && rest.find(':') < at))
    throw UsageError(
        "a {}:// address may have no password and no options, since it is shown and logged; set variables "
        "such "
        "as AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL",
        scheme);
  const Path below = (Path(rest) / "").lexically_normal().parent_path();
  return scheme == "file" ? full_folder_name(below) : Path(fmt::format("{}://{}", scheme, below.string()));
}

std::map<std::string, std::string> storage_variables() {
  std::map<std::string, std::string> found;
  for (const char* name : {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN",
                           "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_REGION", "AWS_DEFAULT_REGION",
                           "AWS_EC2_METADATA_DISABLED", "AWS_MAX_ATTEMPTS"}) {
    if (std::string value = environment(name); !value.empty()) found[name] = std::move(value);
  }
  return found;
}

std::shared_ptr<const FileSystem> file_system_of(const Path& path) {
  if (!is_url(path)) return std::make_shared<LocalFiles>();
  return reinterpret_cast<OpenFileSystem* (*)()>(arrow_module_entry(kFileSystemEntry, path))()(path);
}

}  // namespace congru
