#pragma once

#include "comm/client/parameters.h"
#include "models/tape/tape.h"

namespace congru {

// The ids that a recorded pass looks up, table by table.
class TableLookups {
 public:
  // It returns the rows that must be pulled. All is valid until the next call, or the tape's next pass.
  std::span<const Lookup> find(const Tape& tape);
  // In order.
  const RowIndex& of(ParameterId table) const { return *tables_[table].index; }

 private:
  struct Table {
    const RowIndex* index = nullptr;
    std::vector<Index> joined_ids;  // Of several lookups.
    RowIndex joined;
  };

  std::vector<Table> tables_;  // By parameter.
  std::vector<Lookup> lookups_;
};

}  // namespace congru
