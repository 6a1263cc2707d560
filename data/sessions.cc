#include "data/sessions.h"

#include <algorithm>

#include "base/line_reader.h"
#include "base/wording.h"
#include "data/tables/event_times.h"
#include "data/text/ids.h"

namespace congru {

Sessions::Sessions(const DataSpec& data, Vocabulary& items, DateOrder& date_order, Remarks& remarks,
                   const Path& scratch, Names names)
    : data_(data),
      items_(items),
      date_order_(date_order),
      remarks_(remarks),
      folder_(scratch),
      events_(folder_.path() / "events") {
  if (names == Names::kKept) name_writer_.emplace(folder_.path() / "names");
}

void Sessions::read(const std::string& file, EventRows rows) {
  files_.push_back(
      read_events(file, rows, data_, items_, date_order_, remarks_, [&](Event event, std::string_view name) {
        event.place = next_place_++;
        events_.add(event);
        if (!name_writer_) return;
        for (const char letter : name) name_writer_->push_back(letter);
        name_writer_->push_back('\0');
        next_place_ = name_writer_->size();
      }));
  file_ends_.push_back(next_place_);
  const EventFile& first = files_.front();
  const EventFile& own = files_.back();
  if (own.form != first.form) {
    throw UsageError(
        "the times of {} cannot be compared with those of {}; give both files a time column, with numbers in "
        "both or dates in both",
        file, first.name);
  }
  // Seconds since 1970 beside milliseconds.
  const Time least = std::min(first.span.first, own.span.first);
  const Time most = std::max(first.span.second, own.span.second);
  if (own.form == TimeForm::kNumber && least >= 5e8 && most >= 500 * least) {
    data_.accepted.raise(Doubt::kTimes,
                         fmt::format("{}: the times run from {:.0f} to {:.0f}, as if some were seconds and "
                                     "others milliseconds or a finer unit; convert them all to the same unit",
                                     file, least, most));
  }
}

// Equal times keep the rows' order. A file that runs newest first may have been reversed whole, or sorted by
// time alone, and only its maker knows.
void Sessions::order_ties(std::span<Event> session) {
  for (auto first = session.begin(); first != session.end();) {
    const auto end =
        std::find_if(first, session.end(), [&](const Event& event) { return event.time != first->time; });
    const EventFile& file = files_[std::ranges::upper_bound(file_ends_, first->place) - file_ends_.begin()];
    if (file.form) ties_ += end - first - 1;
    if (file.order == RowOrder::kMixed) mixed_ties_ += end - first - 1;
    if (end - first > 1 && file.order == RowOrder::kBackwards && data_.ties == Ties::kAuto) {
      throw UsageError(
          "{}: the rows run newest first, and a session has events of equal time, such as {} and {}. If the "
          "lower of two such rows came first, add --set data.ties=reversed, and if the upper did, "
          "data.ties=rows",
          file.name, excerpt(items_.token(first[0].item)), excerpt(items_.token(first[1].item)));
    }
    if (file.order != RowOrder::kForwards && data_.ties == Ties::kReversed) std::reverse(first, end);
    first = end;
  }
}

void Sessions::doubt_items() const {
  for (Index id = 0; id < items_.size(); ++id) {
    const std::string_view own = items_.token(id);
    const std::string_view whole = without_decimals(own);
    if (whole == own || items_.find(whole, kUnseen) == kUnseen) continue;
    data_.accepted.raise(Doubt::kSpellings,
                         fmt::format("{}: {} and {} would be two items; spell them the same way",
                                     files_.back().name, excerpt(whole), excerpt(own)));
  }
}

void Sessions::sort() {
  doubt_items();
  ArrayWriter<TokenId> items(folder_.path() / "items");
  DiskSorter<Place> by_first_event(folder_.path() / "first-events");
  std::vector<Event> session;
  Index of_several_users = 0;
  const auto end_session = [&] {
    if (session.empty()) return;
    by_first_event.add({session[0].time, session[0].place, {items.size(), std::ssize(session)}});
    order_ties(session);
    const std::uint32_t user = std::ranges::max(session, {}, &Event::user).user;
    if (std::ranges::any_of(session,
                            [&](const Event& event) { return event.user != 0 && event.user != user; }))
      of_several_users += std::ssize(session);
    for (const Event& event : session) items.push_back(event.item);
    session.clear();
    ++count_;
  };
  events_.each([&](const Event& event) {
    if (!session.empty() && session[0].session != event.session) end_session();
    session.push_back(event);
  });
  end_session();
  // A few are two people who share a device.
  if (const EventFile& file = files_.front(); 10 * of_several_users > items.size()) {
    data_.accepted.raise(
        Doubt::kSessions,
        fmt::format(
            "{}: {} lie in sessions that several users share. If each user's sessions are numbered anew, add "
            R"(--set 'data.columns.session=["USER", "SESSION"]', with the names {} and {})",
            file.name, counted(of_several_users, "event"), excerpt(file.user_column),
            excerpt(file.header.names[file.header.columns[kSessionRole].front()])));
  }
  if (data_.ties == Ties::kAuto && 3 * mixed_ties_ > 2 * (items.size() - count_)) {
    throw UsageError(
        "{}: most events have the same time as another of their session, and the rows are in no order of "
        "time; give finer times with data.columns.time or, if the rows still show the order of such events, "
        "add --set data.ties=rows",
        files_.front().name);
  }
  if (ties_ > 0) {
    remarks_.notes.push_back(
        fmt::format("{} the same time as another of {} session, so the rows decide their order",
                    counted(ties_, "event") + (ties_ == 1 ? " has" : " have"), ties_ == 1 ? "its" : "their"));
  }

  ArrayWriter<Place> places(folder_.path() / "places");
  by_first_event.each([&](const Place& place) { places.push_back(place); });
  items.finish();
  places.finish();
  sorted_items_.emplace(folder_.path() / "items");
  places_.emplace(folder_.path() / "places");
  if (!name_writer_) return;
  name_writer_->finish();
  names_.emplace(folder_.path() / "names");
}

Sessions::Session Sessions::at(Index number) const {
  // They are read in no order, and each read maps the pages around it too.
  constexpr Index kSessionsHeld = 1024;
  constexpr std::size_t kBytesHeld = 1 << 26;
  const auto hold = [&](const MappedBytes& file) {
    if (number % kSessionsHeld == 0 && file.bytes().size() > kBytesHeld) file.drop_pages();
  };
  hold(places_.value());
  hold(sorted_items_.value());
  if (names_) hold(*names_);
  const Place& place = places_.value().values()[number];
  return {names_ ? &names_->values()[place.first_event] : "",
          sorted_items_.value().values().subspan(place.items.first, place.items.count)};
}

void Sessions::write(std::string_view split, ExampleWriter& out) {
  sort();
  Index dropped = 0;
  for (Index number = 0; number < count_; ++number) {
    const Tokens items = at(number).items;
    if (items.size() > 1) out.add({items});
    dropped += items.size() > 1 ? 0 : 1;
  }
  if (dropped == count_) {
    throw UsageError(
        "{}: no session has two items, so there is nothing to predict; check the session's column, which "
        "--set data.columns.session=NAME chooses",
        files_.front().name);
  }
  if (dropped > 0)
    remarks_.notes.push_back(fmt::format("{}: dropped {} of one item, which have nothing to predict", split,
                                         counted(dropped, "session")));
}

}  // namespace congru
