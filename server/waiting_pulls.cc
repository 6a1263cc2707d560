#include "server/waiting_pulls.h"

#include <algorithm>
#include <numeric>

namespace congru {

WaitingPulls::WaitingPulls(Shard& shard, Answers& answers, Outbox& outbox, Index rank, OpenStep open_step)
    : answers_(answers),
      outbox_(outbox),
      rank_(rank),
      open_step_(std::move(open_step)),
      changed_(shard.layout().parameter_count()) {
  shard.watch_rows([this](ParameterId table, Ids ids) {
    if (has_sent_early_ && !have_all_changed_)
      changed_[table].insert(changed_[table].end(), ids.begin(), ids.end());
  });
}

void WaitingPulls::forget(TaskId worker) {
  std::erase_if(waiting_, [&](const Waiting& one) { return one.from == worker; });
}

void WaitingPulls::add(TaskId from, Pull pull) {
  std::erase_if(waiting_,
                [&](const Waiting& one) { return one.from == from && one.pull.ticket < pull.oldest_ticket; });
  Waiting waiting{from, std::move(pull)};
  if (!answer_if_open(waiting)) send_early_if_due(waiting_.emplace_back(std::move(waiting)));
}

bool WaitingPulls::answer_if_open(const Waiting& waiting) {
  const auto& [from, pull, is_sent_early] = waiting;
  const Index open = open_step_(pull.slice);
  if (pull.step > open) return false;
  if (pull.step != kAnyStep && pull.step < open) {
    outbox_.send(from, Passed{pull.ticket});
  } else if (is_sent_early) {
    answers_.send_changes(from, pull, [this](const RowIds& rows) { return changed_among(rows); });
  } else {
    answers_.send(from, pull);
  }
  return true;
}

// Within a host there is no wire to keep busy, and gathering some rows twice would only take longer.
void WaitingPulls::send_early_if_due(Waiting& waiting) {
  const Pull& pull = waiting.pull;
  if (!pull.is_prefetch || waiting.is_sent_early || pull.step != open_step_(pull.slice) + 1 || pull.slice ||
      outbox_.is_near(waiting.from))
    return;
  waiting.is_sent_early = has_sent_early_ = true;
  answers_.send(waiting.from, pull, false);
}

std::vector<Index> WaitingPulls::changed_among(const RowIds& rows) {
  std::vector<Index> places(rows.ids.size());
  if (have_all_changed_ || !ascend(rows.ids)) {
    std::iota(places.begin(), places.end(), 0);
    return places;
  }
  std::vector<Index>& changed = changed_[rows.table];
  if (!std::ranges::is_sorted(changed)) std::ranges::sort(changed);
  // In arithmetic, since a branch would often be guessed wrongly.
  Index found = 0;
  for (std::size_t own = 0, other = 0; own < rows.ids.size() && other < changed.size();) {
    const Index id = rows.ids[own];
    const Index changed_id = changed[other];
    places[found] = static_cast<Index>(own);
    found += static_cast<Index>(id == changed_id);
    own += static_cast<std::size_t>(id <= changed_id);
    other += static_cast<std::size_t>(changed_id <= id);
  }
  places.resize(found);
  return places;
}

// Each server begins with another worker. Rows come before the dense weights, and both before the rows of the
// next step.
void WaitingPulls::step_opened() {
  std::ranges::stable_sort(waiting_, {}, [&](const Waiting& one) {
    return std::tuple(one.pull.dense, one.from.rank <= rank_, one.from.rank);
  });
  std::erase_if(waiting_, [&](const Waiting& one) { return answer_if_open(one); });
  if (std::ranges::none_of(waiting_, &Waiting::is_sent_early) && std::exchange(has_sent_early_, false)) {
    for (std::vector<Index>& ids : changed_) ids.clear();
    have_all_changed_ = false;
  }
  for (Waiting& one : waiting_) send_early_if_due(one);
}

}  // namespace congru
