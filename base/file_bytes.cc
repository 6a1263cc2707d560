#include "base/file_bytes.h"

#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

namespace congru {
namespace {

File open_users_file(const Path& path) {
  try {
    return File::open(path);
  } catch (const Error& error) {
    throw UsageError("{}", error.what());
  }
}

}  // namespace

FileBytes::FileBytes(const Path& path) : file_(open_users_file(path)), size_(file_.size()), buffer_(1 << 16) {
  constexpr int kGzipWindow = MAX_WBITS + 16;
  refill();
  if (!std::string_view(unread_.data(), unread_.size()).starts_with("\x1F\x8B")) return;
  stream_.reset(new z_stream{}, [](z_stream* stream) {
    inflateEnd(stream);
    delete stream;
  });
  if (inflateInit2(stream_.get(), kGzipWindow) != Z_OK) throw std::bad_alloc();
}

bool FileBytes::refill() {
  const ssize_t count = TEMP_FAILURE_RETRY(::read(file_.descriptor(), buffer_.data(), buffer_.size()));
  if (count < 0)
    throw UsageError("cannot read {}: {}", file_.path().string(), std::generic_category().message(errno));
  taken_ += count;
  unread_ = std::span(buffer_).first(count);
  return count > 0;
}

Index FileBytes::read(std::span<char> out) {
  if (!stream_) {
    if (unread_.empty()) refill();
    const std::size_t count = std::min(out.size(), unread_.size());
    std::ranges::copy(unread_.first(count), out.begin());
    unread_ = unread_.subspan(count);
    return static_cast<Index>(count);
  }
  z_stream& stream = *stream_;
  stream.next_out = reinterpret_cast<Bytef*>(out.data());
  stream.avail_out = out.size();
  while (stream.avail_out > 0) {
    if (unread_.empty() && !refill() && between_parts_) break;
    // A tape's or a tar file's padding.
    if (between_parts_ && unread_.front() == '\0') {
      unread_ = unread_.subspan(1);
      continue;
    }
    if (between_parts_ && unread_.front() != '\x1F') {
      throw UsageError(
          "{} has plain bytes after its compressed data; gzip what was appended, and append that instead",
          file_.path().string());
    }
    stream.next_in = reinterpret_cast<Bytef*>(unread_.data());
    stream.avail_in = unread_.size();
    const int status = inflate(&stream, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END)
      throw UsageError("{} is a damaged or unfinished gzip file; copy or compress it again",
                       file_.path().string());
    unread_ = unread_.last(stream.avail_in);
    between_parts_ = status == Z_STREAM_END;
    if (between_parts_) inflateReset(&stream);
  }
  return std::ssize(out) - stream.avail_out;
}

}  // namespace congru
