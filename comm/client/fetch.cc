#include "comm/client/fetch.h"

#include <algorithm>

namespace congru {

void Fetch::await(const std::shared_ptr<Exchange>& exchange, bool is_prefetch) {
  if (std::ranges::count(awaited_, exchange, &Awaited::exchange) == 0)
    awaited_.push_back({exchange, is_prefetch});
}

void Fetch::add_rows(std::shared_ptr<Exchange> exchange, std::size_t table, Matrix out, bool is_shared,
                     std::vector<Index> subset) {
  sources_.push_back({std::move(exchange), table, out, is_shared, std::move(subset)});
}

void Fetch::put(const Exchange::Table& table, const Exchange::Block& block, Matrix out) {
  Device& device = scratch_->device();
  const RowRouting& routing = *table.routing;
  if (block.places.empty() && routing.keeps_order())
    return unpack(table.wire, block.values, device, out.row_range(block.rows));
  places_.clear();
  for (const Index place : block.places) places_.push_back(routing.place_of(block.rows.first + place));
  const Ids places =
      block.places.empty() ? routing.order().subspan(block.rows.first, block.rows.count) : places_;
  ConstMatrix values{floats_in_place(table.wire, block.values, device), std::ssize(places), table.cols};
  if (values.data == nullptr) {
    scratch_->grow_for(values.size());
    unpack(table.wire, block.values, device, scratch_->room_for(values.rows, values.cols));
    values = scratch_->view();
  }
  device.scatter_rows(values, places, out, Write::kAssign);
}

void Fetch::put_at_once(Source& source) {
  const Exchange::Table& table = source.exchange->tables[source.table];
  Dense all(scratch_->device(), std::ssize(table.routing->ids()), table.cols);
  for (const Exchange::Block& block : table.blocks) put(table, block, all.view());
  ConstMatrix rows = all.view();
  if (!source.subset.empty()) {
    all.device().gather_rows(rows, source.subset, scratch_->room_for(source.out.rows, table.cols));
    rows = scratch_->view();
  }
  device_->upload(std::as_bytes(std::span(rows.data, rows.size())), source.out.data);
  source.blocks_taken = table.blocks.size();
}

void Fetch::deliver() {
  for (Source& source : sources_) {
    Exchange& exchange = *source.exchange;
    Exchange::Table& table = exchange.tables[source.table];
    if (source.subset.empty() && device_->on_host()) {
      for (; source.blocks_taken < table.blocks.size(); ++source.blocks_taken) {
        put(table, table.blocks[source.blocks_taken], source.out);
        if (!source.is_shared) table.blocks[source.blocks_taken] = {};
      }
    } else if (source.blocks_taken == 0 &&
               (source.is_shared ? exchange.state() == PullState::kArrived : exchange.has_rows())) {
      put_at_once(source);
    }
  }
}

PullState Fetch::state() const {
  PullState all = PullState::kArrived;
  for (const Awaited& one : awaited_) {
    if (all != PullState::kPassed && one.exchange->state() != PullState::kArrived)
      all = one.exchange->state();
  }
  return all;
}

bool Fetch::has_rows() const {
  return std::ranges::all_of(awaited_, [](const Awaited& one) {
    return one.is_prefetch ? one.exchange->state() == PullState::kArrived : one.exchange->has_rows();
  });
}

}  // namespace congru
