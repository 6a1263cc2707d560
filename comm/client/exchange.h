#pragma once

#include <memory>
#include <vector>

#include "comm/client/parameters.h"
#include "comm/client/row_routing.h"
#include "comm/messages/wire.h"

namespace congru {

// One Pull to each of some servers, and the rows that have come back.
class Exchange {
 public:
  // Rows as they have travelled. A later one replaces those of an earlier one.
  struct Block {
    Range rows;                 // Among the regrouped ids.
    std::vector<Index> places;  // If there are any, it has only these of `rows`.
    Payload values;
  };
  struct Table {
    ParameterId id = 0;
    bool known_only = false;
    Index cols = 0;
    Wire wire = Wire::kFp32;
    std::shared_ptr<const RowRouting> routing;
    std::vector<Block> blocks;
  };

  Exchange(Slice of_slice, std::vector<Table> wanted, Index servers)
      : slice(of_slice), tables(std::move(wanted)), answers_(servers) {}

  // The rows to ask that server for.
  std::vector<RowIds> rows_of(Index server) const;
  void await(Index server);
  bool awaits(Index server) const {
    return !is_passed_ && server < std::ssize(answers_) && answers_[server].is_open;
  }
  void receive(Index server, const Weights& weights);
  void pass() { is_passed_ = true; }

  PullState state() const;
  // Whether every server has begun its answer, and has sent all its rows.
  bool has_rows() const;

  const Slice slice;
  std::vector<Table> tables;
  Index listed_rows = 0;
  std::vector<Index> listed_ids;

 private:
  struct Answer {
    bool is_open = false;
    bool has_begun = true;
    std::size_t table = 0;  // Of the next rows.
    Index rows = 0;         // Of that table that have come.
  };

  void pass_whole_tables(Index server);

  std::vector<Answer> answers_;  // By server.
  Index open_answers_ = 0;
  bool is_passed_ = false;
};

}  // namespace congru
