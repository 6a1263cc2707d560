#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace congru::emulator {

// How the ranks of one emulated NCCL communicator pass data, whether they are threads or processes. It is a
// file in memory, in which each rank has a header and room for two rounds. Nothing here waits.
class Exchange {
 public:
  struct Member {
    int process = 0;
    int ranks = 0;
    std::uint64_t place = 0;  // A hash of its host and its GPU.
  };

  // Returns a name under which any process of this user can open it, while this one lives.
  static std::string create();

  Exchange(const std::string& name, int rank, Member self);
  Exchange(const Exchange&) = delete;
  ~Exchange();

  // Nothing while one has yet to join.
  std::optional<std::vector<Member>> members() const;

  // Begins the next round. The one before must have been complete.
  void post(std::span<const std::byte> data);
  bool round_is_complete() const;
  // A part of what a rank has posted in this round.
  void read(int rank, std::size_t offset, std::span<std::byte> data) const;

 private:
  struct Header;

  int file_;
  int rank_;
  int ranks_;
  Header* headers_ = nullptr;
};

}  // namespace congru::emulator
