#include "data/sessions.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/wording.h"
#include "data/tables/event_times.h"
#include "data/tables/time_column.h"

namespace congru {
namespace {

// Many different ids would have become one. R writes an exact 1e+09 too, but with a small e.
std::string_view checked_id(TableReader& table, EventRole role) {
  const std::string_view id = table.filled_cell(role);
  if (!is_rounded_number(id) || id.find('E') == std::string_view::npos) return id;
  throw UsageError(
      "{}:{}: the id {} has lost its last digits; a spreadsheet has rounded it. Use the file from before it "
      "was "
      "opened there, or import that column as text",
      table.name(), table.line(), excerpt(id));
}

// Seconds since 1970 beside milliseconds, and no time between the two.
void refuse_two_units(const std::string& file, std::span<const Time> times) {
  const auto [least, most] = std::ranges::minmax(times);
  const auto is_near_an_end = [low = least, high = most](Time time) {
    return time < 2 * low || 2 * time > high;
  };
  if (least < 5e8 || most < 500 * least || !std::ranges::all_of(times, is_near_an_end)) return;
  throw UsageError(
      "{}: the times run from {:.0f} to {:.0f}, as if some were seconds and others milliseconds or a finer "
      "unit; convert them all to the same unit",
      file, least, most);
}

// A column of whole numbers gets such ends when pandas finds an empty cell in it.
void warn_of_two_spellings(const Vocabulary& ids, std::string_view what, Remarks& remarks) {
  for (Index id = 0; id < ids.size(); ++id) {
    const std::string_view own = ids.token(id);
    if (!own.ends_with(".0") || ids.find(own.substr(0, own.size() - 2), kUnseen) == kUnseen) continue;
    return remarks.warnings.push_back(
        fmt::format("{} and {} are treated as two {}s; if they mean the same, spell them the same way",
                    excerpt(own.substr(0, own.size() - 2)), excerpt(own), what));
  }
}

}  // namespace

void Sessions::read(const std::string& file, Rows rows) {
  TableReader table(file, data_, data_.form.columns);
  TimeColumn column(file, data_.date_order, date_order_);
  const bool first = events_.empty();
  if (first) header_ = table.header();
  if (rows == Rows::kAny) table.allow_no_rows();
  if (!table.next()) return;
  choose_time_columns(table, data_.columns, remarks_);
  const bool timed = table.has(kTimeRole) || table.has(kDateRole);
  std::string time;
  do {
    events_.push_back({names_.find_or_add(checked_id(table, kSessionRole)),
                       items_.find_or_add(checked_id(table, kItemRole))});
    time = table.has(kDateRole) ? table.filled_cell(kDateRole) : "";
    if (table.has(kTimeRole)) (time += time.empty() ? "" : " ") += table.filled_cell(kTimeRole);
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
  if (timed && column.form() == TimeForm::kNumber) refuse_two_units(file, times_);
  date_order_ = column.order();
  whole_days_ |= timed && column.has_whole_days();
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
  return 2 * names_.bytes_held() + 32 * names_.size() + kEventBytes * std::ssize(events_);
}

// Events of one session with equal times keep the rows' order, which is right only if the rows run forwards.
void Sessions::warn_of_ties(std::span<const Index> order) const {
  if (times_.empty()) return;
  struct Steps {
    Index ties = 0;
    Index forwards = 0;
    Index backwards = 0;
  };
  const auto count = [&](Steps& steps, Index earlier, Index later) {
    if (earlier >= 0)
      ++(times_[earlier] == times_[later] ? steps.ties : earlier < later ? steps.forwards : steps.backwards);
  };
  Steps in_sessions;
  Steps in_file;
  std::vector<Index> last_event(names_.size(), -1);
  Index last = -1;
  for (const Index event : order) {
    count(in_sessions, std::exchange(last_event[events_[event].session], event), event);
    count(in_file, std::exchange(last, event), event);
  }
  if (in_sessions.ties == 0) return;
  const bool sessions_show_it = in_sessions.forwards + in_sessions.backwards > 0;
  const Steps& shown = sessions_show_it ? in_sessions : in_file;
  const bool disordered = 4 * shown.backwards > shown.forwards;
  if (!disordered && sessions_show_it && !whole_days_) return;
  remarks_.warnings.push_back(fmt::format(
      "{}: in {}, an event has the same time as the one before it in its session, so the order of the rows "
      "decides; {}",
      first_file_, counted(in_sessions.ties, "row"),
      !disordered ? "if that is not oldest first, sort them so, or use finer times"
      : shown.backwards > shown.forwards
          ? "but the rows run backwards, newest first. Reverse them, or use finer times"
          : "but the rows are in no order of time. Sort them oldest first, or use finer times"));
}

void Sessions::each(const std::function<void(std::string_view name, Tokens items)>& visit) {
  warn_of_two_spellings(names_, "session", remarks_);
  warn_of_two_spellings(items_, "item", remarks_);
  for (const std::string_view missing : kMissingValues) {
    if (names_.find(missing, kUnseen) == kUnseen) continue;
    remarks_.warnings.push_back(
        fmt::format("{}: all rows whose session is \"{}\" count as one session; if that value marks rows "
                    "that have no session, delete those rows or choose another column",
                    first_file_, missing));
  }
  std::vector<Index> order(events_.size());
  std::iota(order.begin(), order.end(), 0);
  if (!std::ranges::is_sorted(times_))
    std::ranges::stable_sort(order, {}, [&](Index event) { return times_[event]; });
  warn_of_ties(order);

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

  for (const TokenId session : by_first_event)
    visit(names_.token(session), Tokens(items).subspan(places[session].first, places[session].count));
}

void Sessions::write(std::string_view split, ExampleWriter& out) {
  Index dropped = 0;
  each([&](std::string_view /*name*/, Tokens items) {
    if (items.size() > 1) out.add({items});
    dropped += items.size() > 1 ? 0 : 1;
  });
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
