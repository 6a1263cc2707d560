#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/index.h"

namespace congru {

using Path = std::filesystem::path;

// A file to read, on any file system. Every failure is an Error that names the file and the system's reason.
class InputFile {
 public:
  virtual ~InputFile() = default;

  virtual const Path& path() const = 0;
  virtual Index size() const = 0;
  // Fills `bytes`, or throws.
  virtual void read(Index offset, std::span<std::byte> bytes) const = 0;
};

// An open file of this host.
class File final : public InputFile {
 public:
  static File open(const Path& path);
  static File create(const Path& path);
  static File append(const Path& path);
  // For reading and writing. It is made if it is missing.
  static File update(const Path& path);
  // For reading and writing. It has no name, so its room is freed however the process ends.
  static File unnamed(const Path& folder);

  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File() override;

  const Path& path() const override { return path_; }
  int descriptor() const { return descriptor_; }
  Index size() const override;

  void read(Index offset, std::span<std::byte> bytes) const override;
  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  void sync();
  // Has the disk begin on what is written, and waits for what it had begun before. So little is left for
  // `sync`, during which a file system may hold up everyone's writes.
  void flush_in_background() const;
  // NFS may report a full disk or a quota only now, so whoever needs what was written must call this.
  void close();
  // For as long as the file is open. It waits a moment, since a process that was just killed may still hold
  // it.
  enum class Lock : std::uint8_t { kTaken, kHeldElsewhere, kUnsupported };
  Lock lock(double wait_seconds = 1);
  // Others may have the same kind of lock. It does not wait.
  Lock lock_for_reading();

 private:
  File(Path path, int flags, const char* verb);
  [[noreturn]] void fail(const char* verb) const;
  Lock try_lock(int kind);

  Path path_;
  int flags_;
  int descriptor_;
};

// Keeps a readable file open, and so keeps its lock. Unlike a descriptor, this does not pass to a forked
// child.
class HeldFile {
 public:
  explicit HeldFile(File file);
  HeldFile(const HeldFile&) = delete;
  ~HeldFile();

 private:
  File file_;
  int owner_;
  void* mapping_;
};

// All of a file, read in place. It outlasts the file's descriptor and name, and passes to a forked child.
class MappedFile {
 public:
  explicit MappedFile(const File& file);
  MappedFile(const MappedFile&) = delete;
  ~MappedFile();

  std::span<const std::byte> bytes() const { return bytes_; }
  // What was read no longer counts as this process's memory, until it is read again.
  void drop_pages() const;

 private:
  std::span<std::byte> bytes_;
};

// On NFS, another host has removed or replaced a file that this one had open.
class StaleFile : public Error {
 public:
  using Error::Error;
};

// `read` must open its files anew each time.
template <class Read>
auto retrying_if_stale(const Read& read) {
  constexpr int kAttempts = 3;
  for (int attempt = 1;; ++attempt) {
    try {
      return read();
    } catch (const StaleFile&) {
      if (attempt == kAttempts) throw;
    }
  }
}

std::string read_file(const InputFile& file);
std::string read_file(const Path& path);

// Whether it exists. NFS remembers for a minute that a name was missing, so this asks again.
bool has_appeared(const Path& path);
// On NFS, a rename can be done and still be reported as failed.
void rename_path(const Path& from, const Path& to);
// With its contents. NFS keeps a file that is still open, so then the folder only gets a hidden name, and a
// later call beside it removes it.
void remove_folder(const Path& folder);
// Makes the names in it last through a crash.
void sync_folder(const Path& folder);

Index free_bytes_in(const Path& folder);

// Where to write what `publish` will make `path`.
Path draft_of(const Path& path);
// Renames the draft, which is synced and closed, to `path`, so that a crash leaves either the old file or the
// whole new one.
void publish(const Path& path);
void write_atomically(const Path& path, std::string_view text);

}  // namespace congru
