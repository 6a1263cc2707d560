#include "server/read_ahead.h"

namespace congru {

Index ReadAhead::add(std::vector<Pages> pages) {
  if (!thread_.joinable()) thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
  const std::lock_guard lock(mutex_);
  queue_.push_back(std::move(pages));
  changed_.notify_all();
  return ++added_;
}

void ReadAhead::wait_a_moment_for(Index ticket) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, std::chrono::microseconds(250), [&] { return is_done(ticket); });
}

void ReadAhead::run(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [&] { return !queue_.empty(); }) && !stop.stop_requested()) {
    std::vector<Pages> next = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    for (auto& [file, places] : next) file->begin_reading(places);
    for (const auto& [file, places] : next) file->wait_for(places);
    lock.lock();
    ++done_;
    changed_.notify_all();
  }
}

}  // namespace congru
