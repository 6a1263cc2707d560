#pragma once

#include <functional>
#include <string>
#include <vector>

#include "data/batches/examples.h"
#include "data/remarks.h"
#include "data/tables/table_header.h"
#include "data/tables/times.h"

namespace congru {

// Gathers one split's events, whatever their order, into sessions. It holds them all in memory.
class Sessions {
 public:
  // `date_order` carries what one file's dates showed to the next.
  Sessions(const DataSpec& data, Vocabulary& items, DateOrder& date_order, Remarks& remarks)
      : data_(data), items_(items), date_order_(date_order), remarks_(remarks) {}

  enum class Rows : bool { kAtLeastOne, kAny };
  void read(const std::string& file, Rows rows = Rows::kAtLeastOne);
  // As the first file has it.
  const TableHeader& header() const { return header_; }
  // Each in time order, and ordered by their first events, ties as in the files.
  void each(const std::function<void(std::string_view name, Tokens items)>& visit);
  // Likewise, but those of one item are dropped.
  void write(std::string_view split, ExampleWriter& out);
  // At most, while it writes.
  Index bytes_held() const;

 private:
  struct Event {
    TokenId session;
    TokenId item;
  };

  void warn_of_ties(std::span<const Index> order) const;

  const DataSpec& data_;
  Vocabulary& items_;
  DateOrder& date_order_;
  Remarks& remarks_;
  Vocabulary names_ = Vocabulary::bare();
  std::vector<Event> events_;
  std::vector<Time> times_;  // By event, unless there is no time column.
  std::string first_file_;
  TableHeader header_;
  std::optional<TimeForm> form_;
  bool whole_days_ = false;  // A file has dates without any time of day.
};

}  // namespace congru
