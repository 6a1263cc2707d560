#pragma once

#include <memory>
#include <string>
#include <type_traits>
#include <vector>

#include "ops/cuda/copies.h"
#include "ops/cuda/graphs.h"
#include "ops/cuda/staging.h"

namespace congru::cuda {

// Records a GPU's work, and submits it when something needs the results. All its ids and arguments then go up
// in one copy, and in training it is launched as one graph.
class Queue {
 public:
  Queue(Stream& stream, FastPaths& fast_paths)
      : stream_(stream), fast_paths_(fast_paths), staging_(stream), graphs_(stream, fast_paths) {}

  // It has only the work that has been submitted.
  Stream& stream() const { return stream_; }

  void begin_training() { training_ = true; }
  void end_training();
  bool makes_graphs() const { return training_ && fast_paths_.allows(FastPath::kGraphs); }

  // `key` is all that the command gives to CUDA. Commands with equal keys stand for each other in a graph.
  template <class... Parts>
  void add(Command command, const Parts&... key) {
    static_assert((std::has_unique_object_representations_v<Parts> && ...), "a key has no padding");
    close_copies();
    (keys_.append(reinterpret_cast<const char*>(&key), std::as_bytes(std::span(&key, 1)).size()), ...);
    commands_.push_back(std::move(command));
    key_ends_.push_back(keys_.size());
  }
  // Consecutive copies that are independent share a launch.
  void copy(const Copy& copy);

  // These are for the next command. See Staging.
  const Index* stage(Ids ids) { return static_cast<const Index*>(staging_.varying(std::as_bytes(ids))); }
  template <class T>
  Staged<T> stage_fixed(std::span<const T> values) {
    return staging_.fixed(values);
  }

  // See Device.
  void upload(std::span<const std::byte> host, float* to);
  void download(const float* from, std::span<std::byte> host);
  Index begin_download(const float* from, std::span<std::byte> host);
  void finish_download(Index number);
  void wait();

  void submit() { submit(makes_graphs()); }
  // Frees the memory, once no recorded work can need it.
  void discard(std::shared_ptr<void> memory);
  // Drops all work and graphs, so that the libraries' handles can go.
  void abandon() noexcept;

 private:
  struct Download {
    const float* from;
    std::span<std::byte> host;
    Index number;
  };

  void close_copies();
  void submit(bool in_graphs);
  void launch_commands(bool in_graphs);
  void forget_recorded();

  Stream& stream_;
  FastPaths& fast_paths_;
  Staging staging_;
  Graphs graphs_;
  bool training_ = false;

  std::vector<Command> commands_;
  std::string keys_;
  std::vector<std::size_t> key_ends_;
  std::vector<Copy> copies_;  // They come after the commands.
  std::vector<Download> downloads_;
  std::size_t download_bytes_ = 0;
  Index downloads_begun_ = 0;
  std::vector<std::shared_ptr<void>> discarded_;
};

}  // namespace congru::cuda
