#pragma once

#include <map>
#include <optional>

#include "comm/client/dense_copies.h"
#include "comm/client/fetch.h"
#include "comm/messages/role.h"

namespace congru {

struct WantedRows {
  ParameterId table = 0;
  Ids ids;                  // Ascending.
  bool known_only = false;  // See RowIds.
  Matrix out;               // On the worker's device. A hint has none.
};

// The half of a worker's client that asks for weights. It never waits, and any number of requests may be
// under way, if they are of one slice. It asks for a step's dense weights once, and for no row that a
// prefetch has.
class Pulls {
 public:
  // If it wants nothing at all, every server answers.
  struct Request {
    Slice slice;
    std::span<const WantedRows> rows;
    bool dense = false;
    std::optional<Listing> listing;
    int slot = kWeightSlot;
  };

  // See DenseCopies for `defers_dense`.
  Pulls(Device& device, const Layout& layout, const Job& job, Outbox& outbox, Index rank, Routings& routings,
        bool defers_dense);

  // It must not outlive this.
  Fetch begin(const Request& request);
  // A hint that the worker's next slice is of that step, and wants these rows.
  void prefetch(Index step, std::span<const WantedRows> rows);
  void receive(TaskId from, const Message& message);

  DenseCopies& dense() { return dense_; }
  const DenseCopies& dense() const { return dense_; }
  // Whether all servers have answered a pull for it, and so take its pushes.
  bool is_open(const Slice& slice) const { return open_for_ && see_the_same(*open_for_, slice); }
  // Whether all servers are on this host.
  bool are_near() const;

  // Before the slice's last pushes. `step_is_over` if the worker expects no other slice of its step.
  void end_slice(bool step_is_over);
  // The weights may have changed without a step.
  void forget();

 private:
  struct Prefetched {
    std::shared_ptr<Exchange> exchange;
    std::size_t table = 0;
    int slices_passed = 0;
  };

  bool see_the_same(const Slice& one, const Slice& other) const;
  bool take_prefetched(Index step, const WantedRows& rows, Fetch& fetch);
  Exchange::Table table_for(const WantedRows& rows, int slot = kWeightSlot);
  // Servers that are asked for nothing are left out, unless `everyone`, or their step has to be open.
  std::shared_ptr<Exchange> ask(const Slice& slice, std::vector<Exchange::Table> tables, Pull like,
                                bool everyone);

  const Layout& layout_;
  const Job& job_;
  Outbox& outbox_;
  Index rank_;
  Routings& routings_;
  std::vector<bool> has_pieces_;  // By server, as is the next.
  std::vector<bool> has_dense_pieces_;
  Device& device_;
  std::unique_ptr<Device> host_;  // If that is not it.
  Dense scratch_;

  Index last_ticket_ = 0;
  std::map<Index, std::weak_ptr<Exchange>> under_way_;  // By ticket.
  std::vector<std::vector<Prefetched>> prefetched_;     // By table.
  std::optional<Slice> open_for_;
  DenseCopies dense_;
  std::shared_ptr<Exchange> dense_exchange_;
  int dense_slot_ = kWeightSlot;
};

}  // namespace congru
