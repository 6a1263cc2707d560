#pragma once

#include <memory>
#include <vector>

#include "job/layout.h"

namespace congru {

// A list of a table's ids, regrouped so that each server's lie together, in the order that they had.
class RowRouting {
 public:
  void build(const Layout& layout, ParameterId table, Ids ids);
  bool is_of(Ids ids) const;

  Ids ids() const { return ids_; }
  // With one server, nothing has moved.
  bool keeps_order() const { return ranges_.size() == 1; }
  Ids regrouped_ids() const { return keeps_order() ? ids_ : regrouped_ids_; }
  // For each of those, its place in the list, unless it keeps its order.
  Ids order() const { return order_; }
  Index place_of(Index regrouped) const { return keeps_order() ? regrouped : order_[regrouped]; }
  // The server's part of both.
  Range range_of(Index server) const { return ranges_[server]; }

 private:
  std::vector<Index> ids_;
  std::vector<Index> regrouped_ids_;
  std::vector<Index> order_;
  std::vector<Range> ranges_;
  std::vector<int> server_of_id_;
};

// A table's gradient is usually of the rows that were pulled, which need not be regrouped twice.
class Routings {
 public:
  explicit Routings(const Layout& layout) : layout_(layout), recent_(layout.parameter_count()) {}

  std::shared_ptr<const RowRouting> of(ParameterId table, Ids ids);

 private:
  const Layout& layout_;
  std::vector<std::vector<std::shared_ptr<RowRouting>>> recent_;  // By table.
};

}  // namespace congru
