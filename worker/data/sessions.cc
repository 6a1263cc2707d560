#include "worker/data/sessions.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/wording.h"
#include "worker/data/table_reader.h"
#include "worker/data/time_column.h"
#include "worker/data/tokenizer.h"

namespace congru {

namespace {

enum Role : std::size_t { kSession, kItem, kTime, kDate };

std::vector<ColumnRole> session_roles() {
  return {{"session",
           {"sessionid", "session", "sessionkey", "usersession", "sid", "visitid", "visit"},
           {"userid", "user", "uid", "visitorid", "customerid", "customer", "basketid", "orderid"}},
          {"item",
           {"itemid", "item", "itemkey", "iid"},
           {"productid", "product", "sku", "asin", "aid", "articleid", "movieid", "trackid", "songid",
            "videoid", "page", "pageid", "url"}},
          {"time",
           {"timestamp", "datetime", "eventtime", "eventtimestamp", "unixtime", "createdat"},
           {"time", "ts", "timeframe"},
           false},
          {"date", {"date"}, {"eventdate"}, false}};
}

// To go by the rows' order while a column under an unusual name has the times could train a session
// backwards.
void refuse_unused_times(const TableReader& table) {
  for (const auto& [name, cell] : table.unused_cells()) {
    const std::optional<SpeltTime> time = parse_time(cell);
    const std::string small = folded(name);
    const bool named_so = small.find("time") != std::string::npos ||
                          small.find("date") != std::string::npos || small.ends_with("_at");
    if (!time || (time->form == TimeForm::kNumber && !named_so)) continue;
    throw UsageError(
        "{}:{}: the column {} may hold the events' times; say so with --set data.columns.time=NAME, or set "
        "that to \"none\" for the order of the rows",
        table.name(), table.line(), excerpt(name));
  }
}

// By the first row. A date counts alone, or with a time of day, and any other time leaves it out.
void choose_time_columns(TableReader& table, const DataSpec& data) {
  constexpr Time kFirstUnixTime = 1e8;
  const bool chosen = data.columns.contains("time");
  if (chosen && !table.has(kTime) && !data.columns.contains("date")) table.ignore(kDate);
  if (!chosen && !table.has(kTime) && !table.has(kDate)) refuse_unused_times(table);
  if (!table.has(kTime) || !table.has(kDate)) return;
  const std::optional<SpeltTime> time = parse_time(table.cell(kTime));
  if (time && time->form == TimeForm::kClock) return;
  if (time && time->form == TimeForm::kNumber && time->readings[0] < kFirstUnixTime && !chosen) {
    throw UsageError(
        "{}:{}: the order of events could be in {} or in {}; choose one with --set data.columns.time=NAME",
        table.name(), table.line(), table.heading(kTime), table.heading(kDate));
  }
  table.ignore(kDate);
}

}  // namespace

void Sessions::read(const std::string& file) {
  const std::vector<ColumnRole> roles = session_roles();
  TableReader table(file, data_, roles);
  TimeColumn column(file, data_.date_order, date_order_);
  const bool first = events_.empty();
  table.next();
  choose_time_columns(table, data_);
  const bool timed = table.has(kTime) || table.has(kDate);
  std::string time;
  do {
    events_.push_back(
        {names_.find_or_add(table.filled_cell(kSession)), items_.find_or_add(table.filled_cell(kItem))});
    time = table.has(kDate) ? table.filled_cell(kDate) : "";
    if (table.has(kTime)) (time += time.empty() ? "" : " ") += table.filled_cell(kTime);
    if (timed) column.add(time, table.line());
  } while (table.next());
  table.report(remarks_);
  if (!timed) remarks_.notes.back() += "; with no time column, the rows' order is time order";
  if (timed && column.form() == TimeForm::kClock) {
    remarks_.warnings.push_back(file +
                                ": the times have no date, so all count as one day's; if a column has it, "
                                "add --set data.columns.date=NAME");
  }

  const std::vector<Time> times = column.finish();
  times_.insert(times_.end(), times.begin(), times.end());
  date_order_ = column.order();
  const std::optional<TimeForm> form = timed ? std::optional(column.form()) : std::nullopt;
  if (first) {
    first_file_ = file;
    form_ = form;
  } else if (form != form_) {
    throw UsageError(
        "the times of {} cannot be compared with those of {}; give both files a time column, with numbers in "
        "both or dates in both",
        file, first_file_);
  }
}

Index Sessions::bytes_held() const {
  // Lists grow by doubling, a file's times are copied, and sorting takes room for the order again.
  constexpr Index kEventBytes = 2 * sizeof(Event) + 3 * sizeof(Time) + 2 * sizeof(Index) + sizeof(TokenId);
  return 2 * names_.bytes_held() + 24 * names_.size() + kEventBytes * std::ssize(events_);
}

void Sessions::write(std::string_view split, ExampleWriter& out) {
  for (const std::string_view missing : {"NA", "N/A", "NaN", "nan", "NULL", "null", "None", "\\N"}) {
    if (names_.find(missing, kUnseen) == kUnseen) continue;
    remarks_.warnings.push_back(
        fmt::format("{}: all rows whose session is \"{}\" count as one session; if that means none, delete "
                    "them or choose another column",
                    first_file_, missing));
  }
  std::vector<Index> order(events_.size());
  std::iota(order.begin(), order.end(), 0);
  if (!std::ranges::is_sorted(times_))
    std::ranges::stable_sort(order, {}, [&](Index event) { return times_[event]; });

  // Each session gets its room among the items when its first event comes.
  std::vector<Range> places(names_.size(), {-1, 0});
  for (const Event& event : events_) ++places[event.session].count;
  std::vector<TokenId> items(events_.size());
  std::vector<TokenId> by_first_event;
  Index used = 0;
  for (const Index at : order) {
    Range& place = places[events_[at].session];
    if (place.first < 0) {
      used += std::exchange(place, {used, 0}).count;
      by_first_event.push_back(events_[at].session);
    }
    items[place.end()] = events_[at].item;
    ++place.count;
  }

  Index dropped = 0;
  for (const TokenId session : by_first_event) {
    const Range place = places[session];
    if (place.count > 1) out.add({Tokens(items).subspan(place.first, place.count)});
    dropped += place.count > 1 ? 0 : 1;
  }
  if (dropped == names_.size()) {
    throw UsageError(
        "{}: no session has two items, so there is nothing to predict; check the session's column, which "
        "--set data.columns.session=NAME chooses",
        first_file_);
  }
  if (dropped > 0)
    remarks_.notes.push_back(fmt::format("{}: dropped {} of one item, which have nothing to predict", split,
                                         counted(dropped, "session")));
}

}  // namespace congru
