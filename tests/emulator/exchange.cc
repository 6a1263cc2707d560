#include "tests/emulator/exchange.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>

#include "tests/emulator/misuse.h"

namespace congru::emulator {
namespace {

constexpr int kMostRanks = 64;
constexpr std::int64_t kHeaderBytes = 4096;
constexpr std::int64_t kRoundBytes = std::int64_t{1} << 30U;  // The file is sparse.

// A rank is at most one round ahead of the slowest, so two places are enough.
std::int64_t offset_of(int rank, std::int64_t round) {
  return kHeaderBytes + (2 * rank + round % 2) * kRoundBytes;
}

}  // namespace

struct Exchange::Header {
  std::atomic<bool> joined;
  std::atomic<std::int64_t> rounds;
  Member member;
};

std::string Exchange::create() {
  const int file = ::memfd_create("emulated-nccl", MFD_CLOEXEC);
  require(file >= 0 && ::ftruncate(file, kHeaderBytes) == 0, "no file in memory could be made");
  return fmt::format("/proc/{}/fd/{}", ::getpid(), file);
}

Exchange::Exchange(const std::string& name, int rank, Member self)
    : file_(::open(name.c_str(), O_RDWR | O_CLOEXEC)), rank_(rank), ranks_(self.ranks) {
  static_assert(kMostRanks * sizeof(Header) <= kHeaderBytes);
  require(rank >= 0 && rank < ranks_ && ranks_ <= kMostRanks, "there is no rank {} of {}", rank, ranks_);
  void* const mapped = ::mmap(nullptr, kHeaderBytes, PROT_READ | PROT_WRITE, MAP_SHARED, file_, 0);
  require(mapped != MAP_FAILED, "the id is not from ncclGetUniqueId in a process that still runs");
  headers_ = static_cast<Header*>(mapped);
  headers_[rank].member = self;
  require(!headers_[rank].joined.exchange(true), "rank {} has joined twice", rank);
}

Exchange::~Exchange() {
  ::munmap(headers_, kHeaderBytes);
  ::close(file_);
}

std::optional<std::vector<Exchange::Member>> Exchange::members() const {
  std::vector<Member> all;
  for (const Header& header : std::span(headers_, ranks_)) {
    if (!header.joined) return std::nullopt;
    all.push_back(header.member);
  }
  return all;
}

void Exchange::post(std::span<const std::byte> data) {
  const std::int64_t place = offset_of(rank_, headers_[rank_].rounds + 1);
  require(std::ssize(data) <= kRoundBytes, "a collective of more than 1 GiB is not emulated");
  require(::pwrite(file_, data.data(), data.size(), place) == std::ssize(data), "the host is out of memory");
  ++headers_[rank_].rounds;
}

bool Exchange::round_is_complete() const {
  return std::ranges::all_of(std::span(headers_, ranks_),
                             [&](const Header& header) { return header.rounds >= headers_[rank_].rounds; });
}

void Exchange::read(int rank, std::size_t offset, std::span<std::byte> data) const {
  const std::int64_t place = offset_of(rank, headers_[rank_].rounds) + static_cast<std::int64_t>(offset);
  require(::pread(file_, data.data(), data.size(), place) == std::ssize(data),
          "rank {} has posted too little", rank);
}

}  // namespace congru::emulator
