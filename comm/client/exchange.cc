#include "comm/client/exchange.h"

#include <algorithm>

#include "base/error.h"

namespace congru {

// A table without rows there is listed too, so that both ends count the tables alike.
std::vector<RowIds> Exchange::rows_of(Index server) const {
  std::vector<RowIds> rows;
  rows.reserve(tables.size());
  for (const Table& table : tables) {
    const Range own = table.routing->range_of(server);
    const Ids ids = table.routing->regrouped_ids().subspan(own.first, own.count);
    rows.push_back({table.id, {ids.begin(), ids.end()}, table.known_only});
  }
  return rows;
}

void Exchange::await(Index server) {
  answers_[server] = {.is_open = true, .has_begun = false};
  ++open_answers_;
  pass_whole_tables(server);
}

void Exchange::pass_whole_tables(Index server) {
  for (Answer& answer = answers_[server];
       answer.table < tables.size() && answer.rows == tables[answer.table].routing->range_of(server).count;
       ++answer.table)
    answer.rows = 0;
}

void Exchange::receive(Index server, const Weights& weights) {
  const auto require = [&](bool fits) {
    if (!fits) throw Error("{} answered with rows that were not asked for", server_id(server).name());
  };
  Answer& answer = answers_[server];
  answer.has_begun = true;
  for (const Payload& values : weights.tables) {
    require(answer.table < tables.size());
    Table& table = tables[answer.table];
    const Range own = table.routing->range_of(server);
    const Range rows = chunk(own.end(), own.first + answer.rows, rows_each_part(table.cols));
    require(holds(values, table.wire, rows.count, table.cols));
    table.blocks.push_back({rows, {}, values});
    answer.rows += rows.count;
    pass_whole_tables(server);
  }
  for (const auto& [entry, places, values] : weights.changed) {
    require(entry >= 0 && entry < std::ssize(tables) && answer.table == tables.size() && !places.empty());
    Table& table = tables[entry];
    const Range own = table.routing->range_of(server);
    require(all_below(places, own.count) && holds(values, table.wire, std::ssize(places), table.cols));
    table.blocks.push_back({own, places, values});
  }
  listed_rows += weights.listed_rows;
  listed_ids.insert(listed_ids.end(), weights.listed_ids.begin(), weights.listed_ids.end());
  if (!weights.last) return;
  require(answer.table == tables.size());
  answer.is_open = false;
  --open_answers_;
}

PullState Exchange::state() const {
  if (is_passed_) return PullState::kPassed;
  return open_answers_ == 0 ? PullState::kArrived : PullState::kWaiting;
}

bool Exchange::has_rows() const {
  return !is_passed_ && std::ranges::all_of(answers_, [&](const Answer& answer) {
    return !answer.is_open || (answer.has_begun && answer.table == tables.size());
  });
}

}  // namespace congru
