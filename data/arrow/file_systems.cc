#include <arrow/buffer.h>
#include <arrow/filesystem/filesystem.h>
#include <arrow/filesystem/s3fs.h>
#include <arrow/io/interfaces.h>
#include <arrow/util/config.h>

#include <algorithm>
#include <cstdlib>
#include <list>

#include "saves/file_system.h"

namespace congru {
namespace {

namespace afs = arrow::fs;

void require(const arrow::Status& status, std::string_view verb, const Path& url) {
  if (!status.ok()) throw Error("cannot {} {}: {}", verb, url.string(), status.message());
}

template <class T>
T required(arrow::Result<T> result, std::string_view verb, const Path& url) {
  require(result.status(), verb, url);
  return std::move(result).ValueUnsafe();
}

// Each request costs a round trip, so it reads large blocks, and keeps one for each tensor that is being
// read.
class RemoteInput final : public InputFile {
 public:
  RemoteInput(Path url, std::shared_ptr<arrow::io::RandomAccessFile> file)
      : url_(std::move(url)), file_(std::move(file)), size_(required(file_->GetSize(), "read", url_)) {}

  const Path& path() const override { return url_; }
  Index size() const override { return size_; }
  void read(Index offset, std::span<std::byte> bytes) const override {
    if (offset + std::ssize(bytes) > size_) throw Error("{} ends early, at byte {}", url_.string(), size_);
    while (!bytes.empty()) {
      const auto& [first, buffer] = block_at(offset, std::ssize(bytes));
      const Range run = chunk(buffer->size(), offset - first, std::ssize(bytes));
      std::copy_n(buffer->data_as<std::byte>() + run.first, run.count, bytes.begin());
      bytes = bytes.subspan(run.count);
      offset += run.count;
    }
  }

 private:
  using Block = std::pair<Index, std::shared_ptr<arrow::Buffer>>;

  // Blocks grow while the reading goes on from one to the next.
  const Block& block_at(Index offset, Index wanted) const {
    constexpr Index kFewestBytes = 1 << 16;
    constexpr Index kMostBytes = 8 << 20;
    constexpr std::size_t kMostBlocks = 6;
    const auto reaches = [&](Index beyond) {
      return std::ranges::find_if(blocks_, [&](const Block& block) {
        return block.first <= offset && offset < block.first + block.second->size() + beyond;
      });
    };
    if (const auto found = reaches(0); found != blocks_.end()) {
      blocks_.splice(blocks_.begin(), blocks_, found);
      return blocks_.front();
    }
    Index bytes = std::max(wanted, kFewestBytes);
    if (const auto before = reaches(1); before != blocks_.end())
      bytes = std::max(bytes, 2 * before->second->size());
    bytes = std::min({bytes, kMostBytes, size_ - offset});
    std::shared_ptr<arrow::Buffer> buffer = required(file_->ReadAt(offset, bytes), "read", url_);
    if (buffer->size() == 0) throw Error("{} ends early, at byte {}", url_.string(), offset);
    if (blocks_.size() == kMostBlocks) blocks_.pop_back();
    return blocks_.emplace_front(offset, std::move(buffer));
  }

  Path url_;
  std::shared_ptr<arrow::io::RandomAccessFile> file_;
  Index size_;
  mutable std::list<Block> blocks_;  // The last used first.
};

class RemoteOutput final : public OutputFile {
 public:
  RemoteOutput(Path url, std::shared_ptr<arrow::io::OutputStream> stream)
      : url_(std::move(url)), stream_(std::move(stream)) {}
  RemoteOutput(const RemoteOutput&) = delete;
  ~RemoteOutput() override {
    if (!stream_->closed()) std::ignore = stream_->Abort();
  }

  // Arrow uploads parts in the background, and would hold any number of them for a slow store.
  void write(std::span<const std::byte> bytes) override {
    constexpr Index kMostBytesOnTheWay = 80 << 20;
    require(stream_->Write(bytes.data(), std::ssize(bytes)), "write", url_);
    if ((on_the_way_ += std::ssize(bytes)) < kMostBytesOnTheWay) return;
    require(stream_->Flush(), "write", url_);
    on_the_way_ = 0;
  }
  void finish() override { require(stream_->Close(), "write", url_); }

 private:
  Path url_;
  std::shared_ptr<arrow::io::OutputStream> stream_;
  Index on_the_way_ = 0;
};

class RemoteFiles final : public FileSystem {
 public:
  // Whatever follows `url` in another, follows `path` in the file system.
  RemoteFiles(std::shared_ptr<afs::FileSystem> files, std::string url, std::string path)
      : files_(std::move(files)), url_(std::move(url)), path_(std::move(path)) {}

  bool exists(const Path& url) const override {
    return required(files_->GetFileInfo(path_of(url)), "read", url).type() != afs::FileType::NotFound;
  }
  std::vector<std::string> names_in(const Path& folder) const override {
    afs::FileSelector selector;
    selector.base_dir = path_of(folder);
    selector.allow_not_found = true;
    std::vector<std::string> names;
    for (const afs::FileInfo& info : required(files_->GetFileInfo(selector), "read", folder))
      names.push_back(info.base_name());
    return names;
  }
  std::unique_ptr<InputFile> open(const Path& url) const override {
    return std::make_unique<RemoteInput>(url, required(files_->OpenInputFile(path_of(url)), "open", url));
  }
  std::string read(const Path& url) const override {
    const auto file = required(files_->OpenInputFile(path_of(url)), "open", url);
    return required(file->Read(required(file->GetSize(), "read", url)), "read", url)->ToString();
  }

  std::unique_ptr<OutputFile> create(const Path& url) const override {
    return std::make_unique<RemoteOutput>(url,
                                          required(files_->OpenOutputStream(path_of(url)), "create", url));
  }
  // An object appears whole, or not at all. Elsewhere a torn manifest fails its checksum.
  void write_atomically(const Path& url, std::string_view text) const override {
    const std::unique_ptr<OutputFile> file = create(url);
    file->write(std::as_bytes(std::span(text)));
    file->finish();
  }
  void make_folder(const Path& folder) const override {
    require(files_->CreateDir(path_of(folder), true), "write to", folder);
  }
  // Object storage cannot rename, and copies only small objects by itself.
  void rename_folder(const Path& from, const Path& to) const override {
    make_folder(to);
    std::vector<afs::FileLocator> sources;
    std::vector<afs::FileLocator> targets;
    const auto streaming = std::make_shared<afs::SubTreeFileSystem>(path_of(to), files_);
    for (const std::string& name : names_in(from)) {
      sources.push_back({files_, path_of(from / name)});
      targets.push_back({streaming, name});
    }
    require(afs::CopyFiles(sources, targets), "move", from);
    remove_folder(from);
  }
  void remove_file(const Path& url) const override {
    if (const arrow::Status status = files_->DeleteFile(path_of(url)); !status.ok() && exists(url))
      require(status, "remove", url);
  }
  void remove_folder(const Path& folder) const override {
    if (const arrow::Status status = files_->DeleteDir(path_of(folder)); !status.ok() && exists(folder))
      require(status, "remove", folder);
  }

 private:
  std::string path_of(const Path& url) const {
    expect(url.native().starts_with(url_), "a URL of this file system");
    return path_ + url.native().substr(url_.size());
  }

  std::shared_ptr<afs::FileSystem> files_;
  std::string url_;
  std::string path_;
};

// Arrow's own gives up after a few seconds, which a restart of the store outlasts.
class PatientRetries final : public afs::S3RetryStrategy {
 public:
  bool ShouldRetry(const AWSErrorDetail& error, std::int64_t retries) override {
    return error.should_retry && retries + 1 < attempts_;
  }
  std::int64_t CalculateDelayBeforeNextRetry(const AWSErrorDetail& /*error*/, std::int64_t retries) override {
    return std::min<std::int64_t>(std::int64_t{50} << std::min<std::int64_t>(retries, 6), 2000);
  }

 private:
  static std::int64_t attempts() {
    const char* const given = std::getenv("AWS_MAX_ATTEMPTS");
    return given != nullptr ? std::strtol(given, nullptr, 10) : 36;  // About a minute.
  }

  std::int64_t attempts_ = attempts();
};

// The SDK finds the credentials, the region and the endpoint. Arrow asks Amazon for a bucket's region unless
// it knows of an endpoint.
std::shared_ptr<afs::FileSystem> open_s3(const std::string& bucket_url, std::string& path) {
  require(afs::EnsureS3Initialized(), "reach", bucket_url);
  afs::S3Options options = required(afs::S3Options::FromUri(bucket_url, &path), "reach", bucket_url);
  options.retry_strategy = std::make_shared<PatientRetries>();
  options.request_timeout = 20;
  options.allow_delayed_open = true;
  options.check_directory_existence_before_creation = true;
  auto files = afs::S3FileSystem::Make(options);
  // Only now, so that it runs before the destructors of what the first client has made.
  [[maybe_unused]] static const int registered = std::atexit([] { std::ignore = afs::EnsureS3Finalized(); });
  return required(std::move(files), "reach", bucket_url);
}

std::shared_ptr<const FileSystem> open_file_system(const Path& url) {
  const std::string& text = url.native();
  const std::string scheme = text.substr(0, text.find(':'));
  // Only the bucket is parsed, so a key may have any character.
  const std::string root = text.substr(0, text.find('/', scheme.size() + 3));
  std::string path;
  if (scheme == "s3") {
    std::shared_ptr<afs::FileSystem> files = open_s3(root, path);
    return std::make_shared<RemoteFiles>(std::move(files), root, path);
  }
  // Where Arrow has them apart from its core, they lie beside it.
  const std::string_view library = scheme == "gs" || scheme == "gcs" ? "gcs"
                                   : scheme.starts_with("abfs")      ? "azure"
                                                                     : "";
  if (!library.empty())
    std::ignore =
        afs::LoadFileSystemFactories(fmt::format("libarrow_{}.so.{}", library, ARROW_SO_VERSION).c_str());
  auto files = afs::FileSystemFromUri(root, &path);
  if (!files.ok())
    throw UsageError("cannot reach {}: {}; name a path, or a URL such as s3://bucket/folder", root,
                     files.status().message());
  return std::make_shared<RemoteFiles>(std::move(files).ValueUnsafe(), root, path);
}

}  // namespace
}  // namespace congru

extern "C" congru::OpenFileSystem* congru_arrow_file_system_1() { return congru::open_file_system; }
