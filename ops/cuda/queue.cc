#include "ops/cuda/queue.h"

#include <algorithm>
#include <utility>

namespace congru::cuda {

void Queue::copy(const Copy& copy) {
  constexpr std::size_t kMostTogether = 32;
  if (copy.to.empty()) return;
  const auto is_independent = [&](const Copy& earlier) { return are_independent(earlier, copy); };
  if (copies_.size() == kMostTogether || !std::ranges::all_of(copies_, is_independent)) close_copies();
  copies_.push_back(copy);
}

void Queue::close_copies() {
  if (!copies_.empty()) launch_copies(*this, std::exchange(copies_, {}));
}

void Queue::upload(std::span<const std::byte> host, float* to) {
  if (training_) {
    const Index count = std::ssize(host) / kFloatBytes;
    return copy({{staging_.varying(host), 1, count, false}, {to, 1, count, false}});
  }
  submit();
  stream_.upload(host, to);
}

void Queue::download(const float* from, std::span<std::byte> host) {
  submit();
  stream_.download(from, host);
}

// To start at once it would have to cut the graph in two, which only a long copy repays.
Index Queue::begin_download(const float* from, std::span<std::byte> host) {
  constexpr std::size_t kLongCopyBytes = std::size_t{16} << 20U;
  if (host.empty()) return downloads_begun_;
  downloads_.push_back({from, host, ++downloads_begun_});
  download_bytes_ += host.size();
  if (download_bytes_ >= kLongCopyBytes) submit();
  return downloads_begun_;
}

void Queue::finish_download(Index number) {
  submit();
  stream_.finish_download(number);
}

void Queue::wait() {
  submit();
  stream_.wait();
}

void Queue::end_training() {
  const bool in_graphs = makes_graphs();
  training_ = false;
  submit(in_graphs);
}

void Queue::submit(bool in_graphs) {
  try {
    close_copies();
    staging_.send();
    launch_commands(in_graphs);
    for (const auto& [from, host, number] : downloads_) stream_.download_aside(from, host, number);
  } catch (...) {
    forget_recorded();
    throw;
  }
  forget_recorded();
}

void Queue::launch_commands(bool in_graphs) {
  for (std::size_t first = 0; first < commands_.size();) {
    std::size_t end = first;
    while (in_graphs && end < commands_.size() && commands_[end].fits_a_graph) ++end;
    if (end == first) {
      commands_[first++].launch(stream_.get());
      continue;
    }
    const std::size_t key_begin = first == 0 ? 0 : key_ends_[first - 1];
    graphs_.launch(std::string_view(keys_).substr(key_begin, key_ends_[end - 1] - key_begin),
                   std::span(commands_).subspan(first, end - first));
    first = end;
  }
}

void Queue::forget_recorded() {
  commands_.clear();
  keys_.clear();
  key_ends_.clear();
  copies_.clear();
  downloads_.clear();
  download_bytes_ = 0;
  for (std::shared_ptr<void>& memory : discarded_) stream_.discard(std::move(memory));
  discarded_.clear();
}

void Queue::discard(std::shared_ptr<void> memory) {
  if (commands_.empty() && copies_.empty() && downloads_.empty()) return stream_.discard(std::move(memory));
  discarded_.push_back(std::move(memory));
}

void Queue::abandon() noexcept {
  stream_.wait_for_cleanup();
  forget_recorded();
  graphs_.clear();
}

}  // namespace congru::cuda
