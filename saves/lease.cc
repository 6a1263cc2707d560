#include "saves/lease.h"

#include <unistd.h>

#include <condition_variable>
#include <mutex>
#include <random>

#include "base/stopwatch.h"

namespace congru {
namespace {

constexpr std::string_view kLeasePrefix = ".lease-";
constexpr std::string_view kWanted = "wanted";
constexpr int kRenewalsEachTerm = 6;

}  // namespace

std::shared_ptr<Lease> Lease::take(std::shared_ptr<const FileSystem> files, const Path& folder,
                                   double seconds) {
  auto lease = std::make_shared<Lease>(std::move(files), folder, seconds);
  return lease->acquire() ? lease : nullptr;
}

Lease::Lease(std::shared_ptr<const FileSystem> files, const Path& folder, double seconds)
    : files_(std::move(files)),
      folder_(folder),
      own_(folder /
           fmt::format("{}{:08x}{:08x}", kLeasePrefix, std::random_device()(), std::random_device()())),
      term_(seconds),
      owner_(::getpid()) {}

Lease::~Lease() {
  // A forked child has neither the thread nor the lease.
  if (::getpid() != owner_) {
    std::ignore = renewer_.release();
    return;
  }
  renewer_.reset();
  try {
    files_->remove_file(own_);
  } catch (const std::exception&) {
    // It runs out by itself.
  }
}

std::map<Path, std::string> Lease::others() const {
  std::map<Path, std::string> found;
  for (const std::string& name : files_->names_in(folder_)) {
    const Path path = folder_ / name;
    if (!name.starts_with(kLeasePrefix) || path == own_ || path.has_extension()) continue;
    try {
      found[path] = files_->read(path);
    } catch (const Error&) {
      if (files_->exists(path)) throw;
    }
  }
  return found;
}

// Of two that only want it, the one with the lower name gets it.
bool Lease::acquire() {
  files_->write_atomically(own_, kWanted);
  const std::map<Path, std::string> first = others();
  const Stopwatch watch;
  for (std::map<Path, std::string> now = first; !now.empty(); now = others()) {
    for (const auto& [path, text] : now) {
      const bool is_unchanged = first.contains(path) && first.at(path) == text;
      if (!is_unchanged && (text != kWanted || path < own_)) return false;
      if (watch.seconds() >= term_.count() * (text == kWanted && path < own_ ? 2 : 1))
        files_->remove_file(path);
    }
    std::this_thread::sleep_for(term_ / (4 * kRenewalsEachTerm));
  }
  if (!files_->exists(own_)) return false;
  files_->write_atomically(own_, "0");
  renewer_ = std::make_unique<std::jthread>([this](const std::stop_token& stop) { renew(stop); });
  return true;
}

void Lease::renew(const std::stop_token& stop) {
  std::mutex mutex;
  std::condition_variable_any stopped;
  std::unique_lock lock(mutex);
  for (Index count = 1;
       !stopped.wait_for(lock, stop, term_ / kRenewalsEachTerm, [&] { return stop.stop_requested(); });
       ++count) {
    try {
      if (files_->exists(own_)) files_->write_atomically(own_, std::to_string(count));
    } catch (const std::exception&) {
      // The next save reports a store that stays away.
    }
  }
}

void Lease::check() const {
  bool is_alone = true;
  for (const auto& [path, text] : others()) is_alone &= text == kWanted;
  if (!is_alone || !files_->exists(own_))
    throw Error("another program has taken {} over, while this one could not reach it; let only one go on",
                folder_.string());
}

}  // namespace congru
