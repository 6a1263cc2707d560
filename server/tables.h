#pragma once

#include <list>

#include "comm/messages/messages.h"
#include "server/read_ahead.h"
#include "server/row_store.h"

namespace congru {

// A shard's tables, which share its memory and its disk.
class Tables {
 public:
  Tables(std::vector<TableShare> shares, TableLimits limits);
  Tables(const Tables&) = delete;

  // Ascending.
  const std::vector<ParameterId>& ids() const { return ids_; }
  bool has(ParameterId id) const { return id >= 0 && id < std::ssize(tables_) && tables_[id] != nullptr; }
  RowStore& rows(ParameterId id) const { return *tables_[id]->rows; }
  RowSparse& sum(ParameterId id) const { return tables_[id]->sum; }

  // Empty if it is in memory.
  std::string spill_folder_of(ParameterId id) const {
    return tables_[id]->cache != nullptr ? limits_.spill_folder : "";
  }

  // Reserves the disk for so many updates like that of the merged sums.
  Fullness make_room(Index updates);

  // For a pull. It returns a ticket of `reading()`, which is 0 if all rows are in memory.
  Index read_ahead(std::span<const RowIds> wanted);
  ReadAhead& reading() { return reading_; }

 private:
  struct Table {
    std::unique_ptr<RowStore> rows;
    RowSparse sum;
    RowCache* cache = nullptr;
    Index most_rows = 0;  // After an update. It is 0 if the table cannot grow.
    Index more_ids = 0;
  };

  Index bytes() const;
  bool reserve_disk();
  Index memory_limit(Index bytes);
  void share_memory();

  TableLimits limits_;
  std::list<RowCache> caches_;
  std::vector<std::unique_ptr<Table>> tables_;  // By parameter.
  std::vector<ParameterId> ids_;
  Index bytes_when_shared_ = 0;
  double disk_share_ = 0;
  Index hosts_limit_ = 0;
  Index bytes_at_next_look_ = 0;
  ReadAhead reading_;
};

}  // namespace congru
