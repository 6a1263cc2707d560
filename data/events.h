#pragma once

#include <functional>

#include "data/remarks.h"
#include "data/tables/rows.h"
#include "data/text/vocabulary.h"

namespace congru {

struct Event {
  Time time = 0;
  std::array<std::uint64_t, 2> session{};  // The hash of its name.
  Index place = 0;                         // It rises with the rows.
  TokenId item = 0;
  std::uint32_t user = 0;  // A hash too, or 0 if the table names none beside the session.

  bool operator<(const Event& other) const {
    return std::tie(session, time, place) < std::tie(other.session, other.time, other.place);
  }
};

// How the rows run in time.
enum class RowOrder : std::uint8_t { kForwards, kBackwards, kMixed, kNotShown };

// What reading a table of events has shown of it.
struct EventFile {
  std::string name;
  TableHeader header;
  Index events = 0;
  std::optional<TimeForm> form;  // Nothing without times.
  std::pair<Time, Time> span;    // The earliest and the latest.
  RowOrder order = RowOrder::kNotShown;
  std::string user_column;
};

// Visits each row, with its session's name. It leaves `place` to the visitor. `date_order` carries what one
// file's dates showed to the next.
enum class EventRows : bool { kAtLeastOne, kAny };
EventFile read_events(const std::string& file, EventRows rows, const DataSpec& data, Vocabulary& items,
                      DateOrder& date_order, Remarks& remarks,
                      const std::function<void(Event, std::string_view session)>& visit);

}  // namespace congru
