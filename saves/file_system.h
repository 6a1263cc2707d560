#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/file.h"

namespace congru {

// A file that is written once and in order. Unless it is finished, nothing of it is left.
class OutputFile {
 public:
  virtual ~OutputFile() = default;

  virtual void write(std::span<const std::byte> bytes) = 0;
  // Then it lasts through a crash.
  virtual void finish() = 0;
};

// What saves need of the place where they are: this host's files, or object storage. Any thread may use it.
class FileSystem {
 public:
  virtual ~FileSystem() = default;

  virtual bool exists(const Path& path) const = 0;
  // None, if there is no such folder.
  virtual std::vector<std::string> names_in(const Path& folder) const = 0;
  virtual std::unique_ptr<InputFile> open(const Path& path) const = 0;
  virtual std::string read(const Path& path) const = 0;

  virtual std::unique_ptr<OutputFile> create(const Path& path) const = 0;
  // A crash leaves either the old file or the whole new one.
  virtual void write_atomically(const Path& path, std::string_view text) const = 0;
  // With those above it. One that cannot be written to is an Error too.
  virtual void make_folder(const Path& folder) const = 0;
  virtual void sync_folder(const Path& /*folder*/) const {}
  virtual void rename_folder(const Path& from, const Path& to) const = 0;
  // What is missing is no error, in these two.
  virtual void remove_file(const Path& path) const = 0;
  virtual void remove_folder(const Path& folder) const = 0;

  // While the result lives, the next call leaves the file alone, where the file system has locks. It is null
  // if the file is being removed.
  virtual std::shared_ptr<void> hold(const Path& /*path*/) const { return std::make_shared<char>(); }
  virtual bool remove_unless_held(const Path& path) const {
    remove_file(path);
    return true;
  }
};

// Such as s3://bucket/run.
bool is_url(const Path& path);
// As every host must name it. A URL with a password or options in it is a UsageError, since folders are shown
// and logged.
Path full_folder_name(const Path& folder);
// The one that has that path or URL, and all below it.
std::shared_ptr<const FileSystem> file_system_of(const Path& path);

// Those of this process's environment that say where S3 is, and who may use it.
std::map<std::string, std::string> storage_variables();

// Of the Arrow module. Raise the number when FileSystem changes.
using OpenFileSystem = std::shared_ptr<const FileSystem>(const Path& url);
constexpr const char* kFileSystemEntry = "congru_arrow_file_system_1";

}  // namespace congru
