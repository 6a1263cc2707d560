#pragma once

#include <vector>

#include "job/layout.h"

namespace congru {

// A list of a table's ids, regrouped so that each server's lie together, in the order that they had.
class RowRouting {
 public:
  void build(const Layout& layout, ParameterId table, Ids ids);
  bool is_of(Ids ids) const;

  Ids regrouped_ids() const { return ranges_.size() == 1 ? ids_ : regrouped_ids_; }
  // For each of those, its place in the list.
  Ids order() const { return order_; }
  // The server's part of both.
  Range range_of(Index server) const { return ranges_[server]; }

 private:
  std::vector<Index> ids_;
  std::vector<Index> regrouped_ids_;
  std::vector<Index> order_;
  std::vector<Range> ranges_;
  std::vector<int> server_of_id_;
  std::vector<int> server_of_part_;
};

}  // namespace congru
