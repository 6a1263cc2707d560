#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "base/index.h"

namespace congru {

using Path = std::filesystem::path;

// An open file. Every failure is an Error that names the file and the system's reason.
class File {
 public:
  static File open(const Path& path);
  static File create(const Path& path);
  static File append(const Path& path);

  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  const Path& path() const { return path_; }
  int descriptor() const { return descriptor_; }
  Index size() const;

  // Fills `bytes`, or throws.
  void read(Index offset, std::span<std::byte> bytes) const;
  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  void sync();
  // For as long as the file is open. It waits a moment, since a process that was just killed may still hold
  // it.
  enum class Lock : std::uint8_t { kTaken, kHeldElsewhere, kUnsupported };
  Lock lock();

 private:
  File(Path path, int flags, const char* verb);
  [[noreturn]] void fail(const char* verb) const;

  Path path_;
  int descriptor_;
};

std::string read_file(const Path& path);

// Where to write what `publish` will make `path`.
Path draft_of(const Path& path);
// Renames the synced draft to `path`, so that a crash leaves either the old file or the whole new one.
void publish(const Path& path);
void write_atomically(const Path& path, std::string_view text);

}  // namespace congru
