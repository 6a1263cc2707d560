#include "server/waiting_pulls.h"

#include <algorithm>
#include <numeric>

namespace congru {

WaitingPulls::WaitingPulls(Shard& shard, Answers& answers, Outbox& outbox, Index rank, OpenStep open_step)
    : tables_(shard.all_tables()),
      answers_(answers),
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
  const Index reading = outbox_.allows_threads() ? tables_.read_ahead(pull.tables) : 0;
  Waiting waiting{from, std::move(pull), reading};
  if (!answer_if_open(waiting)) send_early_if_due(waiting_.emplace_back(std::move(waiting)));
}

bool WaitingPulls::answer_if_open(const Waiting& waiting) {
  const auto& [from, pull, reading, is_sent_early] = waiting;
  const Index open = open_step_(pull.slice);
  if (pull.step > open || !tables_.reading().is_done(reading)) return false;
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
bool WaitingPulls::is_due_early(const Waiting& waiting) const {
  const Pull& pull = waiting.pull;
  return pull.is_prefetch && !waiting.is_sent_early && pull.step == open_step_(pull.slice) + 1 &&
         !pull.slice && !outbox_.is_near(waiting.from);
}

void WaitingPulls::send_early_if_due(Waiting& waiting) {
  if (!is_due_early(waiting) || !tables_.reading().is_done(waiting.reading)) return;
  waiting.is_sent_early = has_sent_early_ = true;
  answers_.send(waiting.from, waiting.pull, false);
}

bool WaitingPulls::wait_for_disk() {
  Index first = 0;
  for (const Waiting& one : waiting_) {
    if (one.reading > 0 && (first == 0 || one.reading < first) && (is_open(one.pull) || is_due_early(one)))
      first = one.reading;
  }
  if (first == 0) return false;
  tables_.reading().wait_a_moment_for(first);
  if (tables_.reading().is_done(first)) step_opened();
  return true;
}

void WaitingPulls::answer_in_spite_of_disk() {
  std::erase_if(waiting_, [&](const Waiting& one) {
    return one.reading > 0 && is_open(one.pull) && answer_if_open({one.from, one.pull, 0, one.is_sent_early});
  });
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
