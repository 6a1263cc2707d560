#pragma once

#include <memory>
#include <vector>

#include "comm/client/exchange.h"

namespace congru {

// One request of a worker's, which its own exchange or earlier ones answer.
class Fetch {
 public:
  // `scratch` is on the host, where the rows for another device are put together, to go up in one copy.
  Fetch(Device& device, Dense& scratch) : device_(&device), scratch_(&scratch) {}

  // Only once it has arrived are the rows of a prefetch those of its step.
  void await(const std::shared_ptr<Exchange>& exchange, bool is_prefetch);
  // `subset` has the places, among the table's ids, of the rows that `out` is for, unless that is all.
  void add_rows(std::shared_ptr<Exchange> exchange, std::size_t table, Matrix out, bool is_shared,
                std::vector<Index> subset = {});

  // Puts the rows that have come since the last call where they are wanted.
  void deliver();
  PullState state() const;
  // The dense weights may still be on their way.
  bool has_rows() const;
  // The request's own, if it has one.
  Exchange& last_exchange() { return *awaited_.back().exchange; }

 private:
  struct Awaited {
    std::shared_ptr<Exchange> exchange;
    bool is_prefetch = false;
  };
  struct Source {
    std::shared_ptr<Exchange> exchange;
    std::size_t table = 0;
    Matrix out;
    bool is_shared = false;  // Another request may need its blocks.
    std::vector<Index> subset;
    std::size_t blocks_taken = 0;
  };

  void put(const Exchange::Table& table, const Exchange::Block& block, Matrix out);
  void put_at_once(Source& source);

  Device* device_;
  Dense* scratch_;
  std::vector<Awaited> awaited_;
  std::vector<Source> sources_;
  std::vector<Index> places_;
};

}  // namespace congru
