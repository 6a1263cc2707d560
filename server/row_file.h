#pragma once

#include <vector>

#include "base/file.h"

namespace congru {

// Rows of one size in a file without a name, by place. Those that were never written are zeros. Any thread
// may use it.
class RowFile {
 public:
  struct Transfer {
    Index place = 0;
    float* row = nullptr;
  };

  RowFile(const Path& folder, Index floats);

  // For rows from `first` on, so that no write fails later. It returns false if the disk lacks the room.
  bool reserve(Range places);
  // These reorder their argument, so that neighbours take one call.
  void read(std::vector<Transfer>& rows) const;
  void write(std::vector<Transfer>& rows) const;
  // Has the system read those rows' pages into its cache, all at once.
  void begin_reading(std::vector<Index>& places) const;
  void wait_for(Ids places) const;

 private:
  template <class Call>
  void transfer(std::vector<Transfer>& rows, const char* verb, const Call& call) const;

  File file_;
  Index row_bytes_;
};

}  // namespace congru
