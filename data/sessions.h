#pragma once

#include "base/temporary_folder.h"
#include "data/batches/disk_sorter.h"
#include "data/batches/examples.h"
#include "data/events.h"

namespace congru {

// Gathers one split's events, whatever their order, into sessions. It sorts them on disk, and holds only the
// items' names and one session.
class Sessions {
 public:
  enum class Names : bool { kForgotten, kKept };

  // `date_order` is as for `read_events`. Its files are in a new folder inside `scratch`.
  Sessions(const DataSpec& data, Vocabulary& items, DateOrder& date_order, Remarks& remarks,
           const Path& scratch, Names names = Names::kForgotten);

  void read(const std::string& file, EventRows rows = EventRows::kAtLeastOne);
  const TableHeader& header() const { return files_.front().header; }

  // After the last file. It doubts what only whole sessions show.
  void sort();
  Index size() const { return count_; }
  // Each is in time order. They are ordered by their first events, ties as in the files.
  struct Session {
    std::string_view name;
    Tokens items;
  };
  Session at(Index number) const;

  // Sorts, and writes all but those of one item.
  void write(std::string_view split, ExampleWriter& out);
  Index bytes_held() const { return 2 * events_.bytes_held(); }

 private:
  struct Place {
    Time time;
    Index first_event;
    Range items;

    bool operator<(const Place& other) const {
      return std::tie(time, first_event) < std::tie(other.time, other.first_event);
    }
  };

  void order_ties(std::span<Event> session);
  void doubt_items() const;

  const DataSpec& data_;
  Vocabulary& items_;
  DateOrder& date_order_;
  Remarks& remarks_;
  TemporaryFolder folder_;
  DiskSorter<Event> events_;
  std::optional<ArrayWriter<char>> name_writer_;  // An event's place is where its session's name is.
  Index next_place_ = 0;
  std::vector<EventFile> files_;
  std::vector<Index> file_ends_;  // As places.
  Index count_ = 0;
  Index ties_ = 0;
  Index mixed_ties_ = 0;  // In files whose rows are in no order.
  std::optional<MappedArray<char>> names_;
  std::optional<MappedArray<TokenId>> sorted_items_;
  std::optional<MappedArray<Place>> places_;
};

}  // namespace congru
