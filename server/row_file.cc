#include "server/row_file.h"

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <system_error>

namespace congru {
namespace {

constexpr Index kPageBytes = 4096;

File unnamed_in(const Path& folder) {
  std::error_code ignored;
  std::filesystem::create_directories(folder, ignored);
  return File::unnamed(folder);
}

// The pages of ascending places, in runs that the system reads whole.
void each_run(Ids places, Index row_bytes, const auto& visit) {
  constexpr Index kLongest = 32 * kPageBytes;
  Range run;
  for (const Index place : places) {
    const Index first = place * row_bytes / kPageBytes * kPageBytes;
    if (run.count > 0 && (first > run.end() || run.count >= kLongest)) visit(std::exchange(run, {}));
    if (run.count == 0) run.first = first;
    run.count = (place + 1) * row_bytes - run.first;
  }
  if (run.count > 0) visit(run);
}

}  // namespace

RowFile::RowFile(const Path& folder, Index floats)
    : file_(unnamed_in(folder)), row_bytes_(floats * kFloatBytes) {
  ::posix_fadvise(file_.descriptor(), 0, 0, POSIX_FADV_RANDOM);
}

bool RowFile::reserve(Range places) {
  const Index first = places.first * row_bytes_;
  const Index bytes = places.count * row_bytes_;
  // A call that fails would keep what it has got.
  if (bytes > free_bytes_in(file_.path().parent_path())) return false;
  return ::posix_fallocate(file_.descriptor(), first, bytes) == 0;
}

template <class Call>
void RowFile::transfer(std::vector<Transfer>& rows, const char* verb, const Call& call) const {
  std::ranges::sort(rows, {}, &Transfer::place);
  std::vector<iovec> run;
  for (auto next = rows.begin(); next != rows.end(); run.clear()) {
    const Index first = next->place;
    for (; next != rows.end() && next->place == first + std::ssize(run) && run.size() < IOV_MAX; ++next)
      run.push_back({next->row, static_cast<std::size_t>(row_bytes_)});
    errno = 0;
    if (call(file_.descriptor(), run.data(), static_cast<int>(run.size()), first * row_bytes_) !=
        std::ssize(run) * row_bytes_)
      throw Error("cannot {} a table's rows in {}: {}; mend that disk, or set another cluster.spill_folder",
                  verb, file_.path().parent_path().string(),
                  std::generic_category().message(errno != 0 ? errno : EIO));
  }
}

void RowFile::read(std::vector<Transfer>& rows) const { transfer(rows, "read", ::preadv); }
void RowFile::write(std::vector<Transfer>& rows) const { transfer(rows, "write", ::pwritev); }

void RowFile::begin_reading(std::vector<Index>& places) const {
  std::ranges::sort(places);
  each_run(places, row_bytes_, [&](Range run) {
    ::posix_fadvise(file_.descriptor(), run.first, run.count, POSIX_FADV_WILLNEED);
  });
}

// Whoever reads the rows reports any failure.
void RowFile::wait_for(Ids places) const {
  each_run(places, row_bytes_, [&](Range run) {
    char last = 0;
    std::ignore = ::pread(file_.descriptor(), &last, 1, run.end() - 1);
  });
}

}  // namespace congru
