#include "base/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/stopwatch.h"

namespace congru {

File File::open(const Path& path) { return {path, O_RDONLY, "open"}; }
File File::create(const Path& path) { return {path, O_WRONLY | O_CREAT | O_TRUNC, "create"}; }
File File::append(const Path& path) { return {path, O_WRONLY | O_CREAT | O_APPEND, "write"}; }

File::File(Path path, int flags, const char* verb)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), flags | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail(verb);
}

File::File(File&& other) noexcept
    : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}

File& File::operator=(File&& other) noexcept {
  std::swap(path_, other.path_);
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

void File::fail(const char* verb) const {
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
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(::write(descriptor_, bytes.data(), bytes.size()));
    if (count < 0) fail("write");
    bytes = bytes.subspan(count);
  }
}

void File::sync() {
  if (::fsync(descriptor_) != 0) fail("write");
}

File::Lock File::lock() {
  constexpr double kWaitSeconds = 1;
  for (const Stopwatch watch; watch.seconds() < kWaitSeconds;) {
    if (::flock(descriptor_, LOCK_EX | LOCK_NB) == 0) return Lock::kTaken;
    if (errno != EWOULDBLOCK) return Lock::kUnsupported;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return Lock::kHeldElsewhere;
}

std::string read_file(const Path& path) {
  const File file = File::open(path);
  std::string text(file.size(), '\0');
  file.read(0, std::as_writable_bytes(std::span(text)));
  return text;
}

Path draft_of(const Path& path) { return Path(path) += ".partial"; }

void publish(const Path& path) {
  std::filesystem::rename(draft_of(path), path);
  File::open(std::filesystem::absolute(path).parent_path()).sync();
}

void write_atomically(const Path& path, std::string_view text) {
  File draft = File::create(draft_of(path));
  draft.write(text);
  draft.sync();
  publish(path);
}

}  // namespace congru
