#include "base/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <optional>
#include <random>
#include <system_error>
#include <thread>
#include <utility>

#include "base/stopwatch.h"

namespace congru {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kRemovedPrefix = ".removed-";

// Opening a folder makes NFS check what it remembers of the names in it.
void refresh_folders_above(const Path& path) {
  std::error_code ignored;
  Path folder;
  for (const Path& part : fs::absolute(path, ignored).parent_path()) {
    if (const int opened = ::open((folder /= part).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC); opened >= 0)
      ::close(opened);
  }
}

int open_descriptor(const Path& path, int flags) {
  const auto attempt = [&] { return ::open(path.c_str(), flags | O_CLOEXEC, 0666); };
  const int descriptor = attempt();
  if (descriptor >= 0 || (errno != ENOENT && errno != ESTALE)) return descriptor;
  refresh_folders_above(path);
  return attempt();
}

std::optional<ino_t> inode_of(const Path& path) {
  struct stat status {};
  return has_appeared(path) && ::stat(path.c_str(), &status) == 0 ? std::optional(status.st_ino)
                                                                  : std::nullopt;
}

}  // namespace

File File::open(const Path& path) { return {path, O_RDONLY, "open"}; }
File File::create(const Path& path) { return {path, O_WRONLY | O_CREAT | O_TRUNC, "create"}; }
File File::append(const Path& path) { return {path, O_WRONLY | O_CREAT | O_APPEND, "write"}; }
File File::update(const Path& path) { return {path, O_RDWR | O_CREAT, "write"}; }

File File::unnamed(const Path& folder) {
  File file(folder / fmt::format("congru-{:x}", std::random_device()()), O_RDWR | O_CREAT | O_EXCL, "create");
  ::fchmod(file.descriptor_, S_IRUSR | S_IWUSR);
  ::unlink(file.path_.c_str());
  return file;
}

File::File(Path path, int flags, const char* verb)
    : path_(std::move(path)), flags_(flags), descriptor_(open_descriptor(path_, flags)) {
  if (descriptor_ < 0) fail(verb);
}

File::File(File&& other) noexcept
    : path_(std::move(other.path_)),
      flags_(other.flags_),
      descriptor_(std::exchange(other.descriptor_, -1)) {}

File& File::operator=(File&& other) noexcept {
  std::swap(path_, other.path_);
  std::swap(flags_, other.flags_);
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

void File::fail(const char* verb) const {
  if (errno == ESTALE)
    throw StaleFile("cannot {} {}: another host has removed or replaced it", verb, path_.string());
  const std::string reason = std::generic_category().message(errno);
  throw Error("cannot {} {}: {}", verb, path_.string(), reason);
}

Index File::size() const {
  struct stat status {};
  if (::fstat(descriptor_, &status) != 0) fail("read");
  return status.st_size;
}

void File::read(Index offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(::pread(descriptor_, bytes.data(), bytes.size(), offset));
    if (count < 0) fail("read");
    if (count == 0) throw Error("{} ends early, at byte {}", path_.string(), offset);
    bytes = bytes.subspan(count);
    offset += count;
  }
}

void File::write(std::span<const std::byte> bytes) {
  const auto attempt = [&] { return TEMP_FAILURE_RETRY(::write(descriptor_, bytes.data(), bytes.size())); };
  while (!bytes.empty()) {
    ssize_t count = attempt();
    // A log that was removed on another host starts again.
    if (count < 0 && errno == ESTALE && (flags_ & O_APPEND) != 0) {
      *this = append(path_);
      count = attempt();
    }
    if (count < 0) fail("write");
    bytes = bytes.subspan(count);
  }
}

void File::sync() {
  if (::fsync(descriptor_) != 0) fail("write");
}

void File::flush_in_background() const {
  if (::sync_file_range(descriptor_, 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE) != 0 &&
      (errno == EIO || errno == ENOSPC || errno == EDQUOT))
    fail("write");
}

void File::close() {
  if (descriptor_ >= 0 && ::close(std::exchange(descriptor_, -1)) != 0 && errno != EINTR) fail("write");
}

File::Lock File::try_lock(int kind) {
  if (::flock(descriptor_, kind | LOCK_NB) == 0) return Lock::kTaken;
  return errno == EWOULDBLOCK ? Lock::kHeldElsewhere : Lock::kUnsupported;
}

File::Lock File::lock(double wait_seconds) {
  for (const Stopwatch watch;; std::this_thread::sleep_for(std::chrono::milliseconds(20))) {
    const Lock lock = try_lock(LOCK_EX);
    if (lock != Lock::kHeldElsewhere || watch.seconds() >= wait_seconds) return lock;
  }
}

File::Lock File::lock_for_reading() { return try_lock(LOCK_SH); }

// A mapping keeps the file open too, and can be kept from children.
HeldFile::HeldFile(File file)
    : file_(std::move(file)),
      owner_(::getpid()),
      mapping_(::mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE, file_.descriptor(), 0)) {
  if (mapping_ != MAP_FAILED && ::madvise(mapping_, 1, MADV_DONTFORK) == 0) file_.close();
}

HeldFile::~HeldFile() {
  if (mapping_ != MAP_FAILED && ::getpid() == owner_) ::munmap(mapping_, 1);
}

MappedFile::MappedFile(const File& file) {
  const Index size = file.size();
  if (size == 0) return;
  void* const memory = ::mmap(nullptr, size, PROT_READ, MAP_SHARED, file.descriptor(), 0);
  if (memory == MAP_FAILED)
    throw Error("cannot map {}: {}", file.path().string(), std::generic_category().message(errno));
  bytes_ = std::span(static_cast<std::byte*>(memory), size);
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) ::munmap(bytes_.data(), bytes_.size());
}

void MappedFile::drop_pages() const { ::madvise(bytes_.data(), bytes_.size(), MADV_DONTNEED); }

std::string read_file(const InputFile& file) {
  std::string text(file.size(), '\0');
  file.read(0, std::as_writable_bytes(std::span(text)));
  return text;
}

std::string read_file(const Path& path) {
  return retrying_if_stale([&] { return read_file(File::open(path)); });
}

bool has_appeared(const Path& path) {
  refresh_folders_above(path);
  return fs::exists(path);
}

void rename_path(const Path& from, const Path& to) {
  const std::optional<ino_t> moved = inode_of(from);
  std::error_code error;
  fs::rename(from, to, error);
  if (error && !(moved && moved == inode_of(to)))
    throw Error("cannot rename {} to {}: {}", from.string(), to.string(), error.message());
}

void remove_folder(const Path& folder) {
  const Path parent = fs::absolute(folder).parent_path();
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(parent, error)) {
    if (entry.path().filename().string().starts_with(kRemovedPrefix)) fs::remove_all(entry.path(), error);
  }
  fs::remove_all(folder, error);
  if (error) rename_path(folder, parent / fmt::format("{}{:x}", kRemovedPrefix, std::random_device()()));
}

void sync_folder(const Path& folder) {
  // Some network file systems have no such call.
  if (const File opened = File::open(folder); ::fsync(opened.descriptor()) != 0 && errno != EINVAL)
    throw Error("cannot write {}: {}", folder.string(), std::generic_category().message(errno));
}

Index free_bytes_in(const Path& folder) { return static_cast<Index>(fs::space(folder).available); }

Path draft_of(const Path& path) { return Path(path) += ".partial"; }

void publish(const Path& path) {
  rename_path(draft_of(path), path);
  sync_folder(fs::absolute(path).parent_path());
}

void write_atomically(const Path& path, std::string_view text) {
  File draft = File::create(draft_of(path));
  draft.write(text);
  draft.sync();
  draft.close();
  publish(path);
}

}  // namespace congru
