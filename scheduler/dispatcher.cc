#include "scheduler/dispatcher.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace congru {

void Dispatcher::add(const Compute& compute) {
  waiting_.insert_or_assign(waiting_.end(), key_of(compute.slice), compute);
}

bool Dispatcher::better_left_to_others(Index worker, const std::set<Index>& workers) const {
  const double own = speeds_.seconds(worker);
  if (own <= 2 * speeds_.lowest_seconds() || waiting_.begin()->second.slice.split != Split::kTrain)
    return false;
  double meanwhile = 0;
  for (const Index other : workers) {
    const double theirs = speeds_.seconds(other);
    if (theirs > 0 && 2 * theirs < own) meanwhile += std::floor(own / theirs) - (is_busy(other) ? 1 : 0);
  }
  return meanwhile >= static_cast<double>(waiting_.size());
}

bool Dispatcher::whole_step_waits() const {
  if (waiting_.empty()) return false;
  const Compute& first = waiting_.begin()->second;
  return first.slice.split == Split::kTrain && first.slices == std::ssize(waiting_);
}

void Dispatcher::deal_runs(const std::set<Index>& workers) {
  if (!whole_step_waits()) return;
  speeds_.step_began();
  const Index slices = std::ssize(waiting_);
  if (workers.empty() || slices <= std::ssize(workers) || !speeds_.are_even() ||
      std::ranges::any_of(workers, [&](Index worker) { return is_busy(worker); }))
    return;
  Index turn = 0;
  for (const Index worker : workers) {
    const Range run = share(slices, std::ssize(workers), turn++);
    for (Index at = 0; at < run.count; ++at) {
      Compute& compute = runs_[worker].emplace_back(waiting_.extract(waiting_.begin()).mapped());
      compute.run = run;
      compute.run_repeats = true;
    }
  }
  speeds_.runs_began(std::ssize(workers));
}

void Dispatcher::assign(Index worker, const Compute& compute) {
  if (worker >= std::ssize(busy_)) busy_.resize(worker + 1);
  busy_[worker] = {compute};
  speeds_.began(worker);
}

void Dispatcher::hand_out(const std::set<Index>& workers, bool in_order, Outbox& outbox) {
  for (auto run = runs_.begin(); run != runs_.end();) {
    auto& [worker, slices] = *run;
    if (!is_busy(worker)) {
      assign(worker, slices.front());
      outbox.send(worker_id(worker), slices.front());
      slices.pop_front();
    }
    run = slices.empty() ? runs_.erase(run) : std::next(run);
  }
  if (waiting_.empty()) return;
  std::vector<Index> idle;
  std::ranges::copy_if(workers, std::back_inserter(idle), [&](Index worker) { return !is_busy(worker); });
  if (!in_order) std::ranges::stable_sort(idle, {}, [&](Index worker) { return speeds_.seconds(worker); });
  Index earliest = waiting_.begin()->first.second;
  for (const std::optional<Busy>& busy : busy_) {
    if (busy && busy->wanted) earliest = std::min(earliest, busy->compute.slice.index);
  }
  const Index window_end = earliest + 2 * std::ssize(workers);
  const bool begins_step = in_order && whole_step_waits();
  for (const Index worker : idle) {
    if (waiting_.empty() || (in_order && waiting_.begin()->first.second >= window_end)) break;
    if (!in_order || !better_left_to_others(worker, workers))
      assign(worker, waiting_.extract(waiting_.begin()).mapped());
  }
  for (const Index worker : idle) {
    if (!is_busy(worker)) continue;
    Compute& compute = busy_[worker].value().compute;
    compute.run_repeats = begins_step && waiting_.empty();
    outbox.send(worker_id(worker), compute);
  }
}

bool Dispatcher::finish(Index worker, const Computed& computed) {
  if (slice_of(worker) != computed.slice || busy_[worker].value().compute.attempt != computed.attempt)
    return false;
  const Busy busy = std::exchange(busy_[worker], std::nullopt).value();
  if (computed.slice.split != Split::kTrain) return busy.wanted;
  speeds_.finished(worker);
  if (busy.wanted && !runs_.contains(worker)) speeds_.run_ended(worker, busy.compute.run.count);
  return busy.wanted;
}

Range Dispatcher::unsent_slices_of(Index worker) const {
  const auto before = [](const Compute& next) {
    return Range{next.run.first, next.slice.index - next.run.first};
  };
  if (is_busy(worker)) return busy_[worker].value().wanted ? before(busy_[worker].value().compute) : Range{};
  const auto run = runs_.find(worker);
  return run == runs_.end() ? Range{} : before(run->second.front());
}

std::optional<Slice> Dispatcher::release(Index worker) {
  speeds_.cancel_runs();
  if (const auto run = runs_.extract(worker)) {
    for (const Compute& compute : run.mapped())
      add({compute.slice, compute.attempt, {compute.slice.index, 1}, compute.slices});
  }
  if (!is_busy(worker)) return std::nullopt;
  const Busy busy = std::exchange(busy_[worker], std::nullopt).value();
  if (!busy.wanted) return std::nullopt;
  return busy.compute.slice;
}

void Dispatcher::cancel() {
  waiting_.clear();
  runs_.clear();
  speeds_.cancel_runs();
  for (std::optional<Busy>& busy : busy_) {
    if (busy) busy->wanted = false;
  }
}

void Dispatcher::reset() {
  busy_.clear();
  cancel();
}

std::optional<Slice> Dispatcher::slice_of(Index worker) const {
  return is_busy(worker) ? std::optional(busy_[worker].value().compute.slice) : std::nullopt;
}

std::vector<Index> Dispatcher::busy_workers() const {
  std::vector<Index> workers;
  for (Index worker = 0; worker < std::ssize(busy_); ++worker) {
    if (is_busy(worker)) workers.push_back(worker);
  }
  return workers;
}

}  // namespace congru
