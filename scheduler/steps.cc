#include "scheduler/steps.h"

#include <algorithm>
#include <limits>

#include "base/error.h"

namespace congru {

Steps::Steps(const Context& context, const Slicing& slicing, Index updates)
    : membership_(context.membership),
      dispatcher_(context.dispatcher),
      client_(context.client),
      bound_(slicing.bound),
      tracks_(slicing.slices, {slicing.steps_done, slicing.steps_done, slicing.attempt}),
      steps_done_(slicing.steps_done),
      updates_(updates),
      last_attempt_(slicing.attempt),
      last_step_(steps_done_),
      highest_opened_(steps_done_) {
  dispatcher_.reset();
}

Index Steps::most_steps_done() const {
  return std::ranges::max_element(tracks_, {}, &Track::applied)->applied;
}

bool Steps::gpu_decides() const {
  return membership_.plan().backend == Backend::kCuda && membership_.cluster().servers == 0 &&
         staleness() == 0;
}

void Steps::open_slices() {
  if (!std::exchange(may_open_, false) || bound_) return;
  for (Index slice = 0; slice < std::ssize(tracks_); ++slice) {
    Track& track = tracks_[slice];
    const Index step = track.applied + 1;
    if (step > last_step_ || std::exchange(track.opened, true)) continue;
    if (step > highest_opened_ && gpu_decides()) tell_shards(ApplyWhenSummed{step, client_.rate(step, {})});
    highest_opened_ = std::max(highest_opened_, step);
    dispatcher_.add({{Split::kTrain, step, slice}, track.attempt, {slice, 1}, std::ssize(tracks_)});
  }
}

void Steps::drop_open_slices() {
  last_step_ = steps_done_;
  dispatcher_.cancel();
  for (Track& track : tracks_) reopen(track, false);
}

void Steps::record(Index worker, const Computed& computed, double now) {
  const Index slice = computed.slice.index;
  if (bound_ ? slice != worker || slice >= std::ssize(tracks_) : !dispatcher_.finish(worker, computed))
    return;
  Track& track = tracks_[slice];
  if (computed.attempt != track.attempt) return;
  if (computed.slice.step != track.applied + 1 || track.skipping || track.result)
    throw Error("{} ended step {} out of turn", worker_id(worker).name(), computed.slice.step);
  track.result = computed;
  track.worker = worker;
  ++results_;
  result_at_ = now;
}

void Steps::record(TaskId holder, Summed summed) {
  shard_reports_.record(holder, std::move(summed), membership_.cluster());
}

void Steps::reopen(Track& track, bool new_attempt) {
  results_ -= track.result ? 1 : 0;
  track.result.reset();
  track.opened = track.skip_sent = false;
  if (new_attempt) track.attempt = last_attempt_;
  may_open_ = true;
}

void Steps::return_slice_of(Index worker) {
  const Range unsent = dispatcher_.unsent_slices_of(worker);
  for (Index slice = unsent.first; slice < unsent.end(); ++slice) reopen(tracks_[slice], false);
  if (const std::optional<Slice> slice = dispatcher_.release(worker)) reopen(tracks_[slice->index], false);
}

void Steps::discard_slices_of(Index worker) {
  ++last_attempt_;
  if (bound_) {
    if (worker < std::ssize(tracks_)) reopen(tracks_[worker], true);
    return;
  }
  std::vector<Track*> lost;
  if (const std::optional<Slice> slice = dispatcher_.release(worker)) lost.push_back(&tracks_[slice->index]);
  for (Track& track : tracks_) {
    if (track.result && track.worker == worker) lost.push_back(&track);
  }
  // The shards have added what arrived of these slices. A built-in model pushes the same parts again, and the
  // shards take those that are missing. A user's program might not, so then they begin the whole sum anew.
  if (staleness() == 0 && membership_.runs_program() && !lost.empty()) {
    dispatcher_.cancel();
    for (Track& track : tracks_) reopen(track, true);
  } else {
    for (Track* track : lost) reopen(*track, staleness() > 0);
  }
}

void Steps::stop_skipping(Index rank) {
  Track& track = tracks_[rank];
  if (track.skip_sent) discard_slices_of(rank);
  track.skipping = false;
  track.lead_from = track.applied;
}

void Steps::decide(double now) {
  if (results_ == 0 || refused_) return;
  if (staleness() > 0) return decide_each();
  seconds_since_result_ = now - result_at_;
  if (all_reported()) apply(tracks_, 0);
}

bool Steps::all_reported() {
  if (!bound_) return results_ == std::ssize(tracks_);
  bool all = true;
  for (Index slice = 0; slice < std::ssize(tracks_); ++slice) {
    Track& track = tracks_[slice];
    if (track.result) continue;
    all &= track.skipping;
    if (track.skipping && !std::exchange(track.skip_sent, true))
      tell_shards(EndSlice{track.applied + 1, slice, track.attempt});
  }
  return all;
}

Index Steps::lead_limit() const {
  Index slowest = std::numeric_limits<Index>::max() - staleness();
  for (const Track& track : tracks_) {
    if (!track.skipping) slowest = std::min(slowest, track.applied - track.lead_from);
  }
  return slowest + staleness();
}

// A slice's next pull waits for its update, so holding that back is what bounds its lead.
void Steps::decide_each() {
  for (bool moved = true; std::exchange(moved, false);) {
    const Index limit = lead_limit();
    for (Index slice = 0; slice < std::ssize(tracks_) && !refused_; ++slice) {
      Track& track = tracks_[slice];
      if (track.result && is_within(track, limit)) moved |= apply({&track, 1}, slice);
    }
  }
}

bool Steps::update_is_near() const {
  if (staleness() == 0) return results_ == std::ssize(tracks_);
  const Index limit = lead_limit();
  return std::ranges::any_of(tracks_,
                             [&](const Track& track) { return track.result && is_within(track, limit); });
}

bool Steps::apply(std::span<Track> tracks, Index slice) {
  const ClusterSpec& cluster = membership_.cluster();
  const Index step = tracks.front().applied + 1;
  Index attempts = 0;
  for (const Track& track : tracks) attempts += track.attempt;
  const std::optional<ShardReports::Total> sums = shard_reports_.take(step, slice, attempts, cluster);
  if (!sums) return false;

  Score score;
  double weight = 0;
  std::optional<double> new_rate;
  applied_slices_.clear();
  for (const Track& track : tracks) {
    if (!track.result) continue;
    applied_slices_.push_back(&*track.result);
    score += track.result->score;
    weight += track.result->weight;
    if (!new_rate) new_rate = track.result->new_rate;
  }
  Clipping clipping = mean_over(score.tokens, membership_.train().clip);
  if (weight > 0) clipping.divisor = weight + static_cast<double>(score.tokens);
  const double norm = gradient_norm(clipping, sums->squares);
  const std::string& lack = sums->fullness.problem;
  refused_ = !client_.may_apply(step, score, norm) || (!lack.empty() && !client_.may_apply_when_full(lack));
  if (refused_) return false;
  ++updates_;
  if (!gpu_decides()) {
    Apply order{step,     client_.rate(step, new_rate), gradient_scale(clipping, sums->squares), slice,
                updates_, 1 / clipping.divisor};
    client_.complete(order, applied_slices_);
    tell_shards(std::move(order));
  }

  StepTally& tally = tallies_[step];
  for (const Track& track : tracks)
    track.result ? tally.add_slice(track.worker, *track.result) : tally.skip_slice();
  tally.add_update(norm, *sums, seconds_since_result_, std::ssize(membership_.ready_workers()),
                   cluster.servers > 0);
  for (Track& track : tracks) {
    reopen(track, false);
    track.applied = step;
  }
  steps_done_ = std::ranges::min_element(tracks_, {}, &Track::applied)->applied;
  return true;
}

std::optional<StepReport> Steps::take_report() {
  if (tallies_.empty()) return std::nullopt;
  // With staleness, a rank that skips steps falls behind, and is not waited for.
  const auto is_awaited = [step = tallies_.begin()->first](const Track& track) {
    return track.applied < step && !track.skipping;
  };
  if (tallies_.begin()->second.slices() < std::ssize(tracks_) && std::ranges::any_of(tracks_, is_awaited))
    return std::nullopt;
  const auto tally = tallies_.extract(tallies_.begin());
  return tally.mapped().report(tally.key());
}

}  // namespace congru
