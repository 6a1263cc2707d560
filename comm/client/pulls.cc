#include "comm/client/pulls.h"

#include <algorithm>

#include "base/error.h"
#include "ops/devices.h"

namespace congru {
namespace {

// The places of `ids` in `all`, or nothing if one is not there. Both ascend.
std::vector<Index> places_in(Ids all, Ids ids) {
  std::vector<Index> places;
  auto next = all.begin();
  for (const Index id : ids) {
    next = std::find_if(next, all.end(), [&](Index other) { return other >= id; });
    if (next == all.end() || *next != id) return {};
    places.push_back(next - all.begin());
  }
  return places;
}

}  // namespace

Pulls::Pulls(Device& device, const Layout& layout, const Job& job, Outbox& outbox, Index rank,
             Routings& routings, bool defers_dense)
    : layout_(layout),
      job_(job),
      outbox_(outbox),
      rank_(rank),
      routings_(routings),
      has_pieces_(layout.shards()),
      has_dense_pieces_(layout.shards()),
      device_(device),
      host_(device.on_host() ? nullptr : open_cpu(1)),
      scratch_(host_ ? *host_ : device),
      prefetched_(layout.parameter_count()),
      dense_(device, layout, job, defers_dense) {
  for (const PieceId id : layout.every_piece()) {
    const Piece& piece = layout.piece(id);
    has_pieces_[piece.shard] = true;
    if (!layout.parameter(piece).by_rows()) has_dense_pieces_[piece.shard] = true;
  }
}

// With staleness, each training slice has weights of its own.
bool Pulls::see_the_same(const Slice& one, const Slice& other) const {
  const bool is_stale =
      job_.train.staleness > 0 && (one.split == Split::kTrain || other.split == Split::kTrain);
  return is_stale ? one == other : one.step == other.step;
}

bool Pulls::are_near() const {
  for (Index server = 0; server < layout_.shards(); ++server) {
    if (!outbox_.is_near(server_id(server))) return false;
  }
  return true;
}

Exchange::Table Pulls::table_for(const WantedRows& rows, int slot) {
  const ParameterSpec& spec = layout_.parameter(rows.table);
  return {rows.table, rows.known_only, spec.cols(), weights_wire(spec, job_, slot),
          routings_.of(rows.table, rows.ids)};
}

bool Pulls::take_prefetched(Index step, const WantedRows& rows, Fetch& fetch) {
  for (const auto& [exchange, place, slices_passed] : prefetched_[rows.table]) {
    const Exchange::Table& table = exchange->tables[place];
    if (exchange->slice.step != step ||
        (table.known_only != rows.known_only && layout_.parameter(rows.table).any_id))
      continue;
    const bool is_all = table.routing->is_of(rows.ids);
    std::vector<Index> subset = is_all ? std::vector<Index>{} : places_in(table.routing->ids(), rows.ids);
    if (!is_all && subset.empty()) continue;
    fetch.await(exchange, true);
    fetch.add_rows(exchange, place, rows.out, true, std::move(subset));
    return true;
  }
  return false;
}

Fetch Pulls::begin(const Request& request) {
  const auto& [slice, rows, dense, listing, slot] = request;
  Fetch fetch(device_, scratch_);
  std::vector<Exchange::Table> tables;
  std::vector<Matrix> outs;
  bool will_be_open = is_open(slice);
  for (const WantedRows& one : rows) {
    if (one.ids.empty()) continue;
    if (slot == kWeightSlot && take_prefetched(slice.step, one, fetch)) {
      will_be_open = true;
    } else {
      tables.push_back(table_for(one, slot));
      outs.push_back(one.out);
    }
  }
  const bool has_dense = dense_exchange_ && see_the_same(dense_exchange_->slice, slice) &&
                         dense_slot_ == slot && dense_exchange_->state() != PullState::kPassed;
  if (dense && has_dense) fetch.await(dense_exchange_, false);
  const bool everyone = rows.empty() && !dense;
  if (everyone || !tables.empty() || (dense ? !has_dense : !will_be_open)) {
    const auto own = ask(slice, std::move(tables),
                         {.dense = dense && !has_dense, .listing = listing, .slot = slot}, everyone);
    fetch.await(own, false);
    for (std::size_t table = 0; table < outs.size(); ++table) fetch.add_rows(own, table, outs[table], false);
    if (dense && !has_dense) {
      dense_exchange_ = own;
      dense_slot_ = slot;
      dense_.begin();
    }
  }
  fetch.deliver();
  return fetch;
}

void Pulls::prefetch(Index step, std::span<const WantedRows> rows) {
  // A program may give hints without ever ending its slice.
  constexpr std::size_t kMostEachTable = 32;
  if (job_.train.staleness > 0) return;
  std::vector<Exchange::Table> tables;
  for (const WantedRows& one : rows) {
    if (!one.ids.empty() && prefetched_[one.table].size() < kMostEachTable) tables.push_back(table_for(one));
  }
  if (tables.empty()) return;
  const auto exchange = ask({Split::kTrain, step}, std::move(tables), {.is_prefetch = true}, false);
  for (std::size_t place = 0; place < exchange->tables.size(); ++place)
    prefetched_[exchange->tables[place].id].push_back({exchange, place});
}

std::shared_ptr<Exchange> Pulls::ask(const Slice& slice, std::vector<Exchange::Table> tables, Pull like,
                                     bool everyone) {
  auto exchange = std::make_shared<Exchange>(slice, std::move(tables), layout_.shards());
  std::erase_if(under_way_, [](const auto& entry) {
    return entry.second.expired() || entry.second.lock()->state() != PullState::kWaiting;
  });
  under_way_[++last_ticket_] = exchange;
  like.step = slice.step;
  like.ticket = last_ticket_;
  like.oldest_ticket = under_way_.begin()->first;
  if (job_.train.staleness > 0 && slice.split == Split::kTrain) like.slice = slice.index;
  for (Index turn = 1; turn <= layout_.shards(); ++turn) {
    const Index server = (rank_ + turn) % layout_.shards();
    const bool has_rows = std::ranges::any_of(exchange->tables, [&](const Exchange::Table& table) {
      return table.routing->range_of(server).count > 0;
    });
    if (!everyone && !has_rows && !(like.dense && has_dense_pieces_[server]) &&
        (!has_pieces_[server] || is_open(slice)))
      continue;
    Pull pull = like;
    pull.tables = exchange->rows_of(server);
    exchange->await(server);
    outbox_.send(server_id(server), std::move(pull));
  }
  return exchange;
}

void Pulls::receive(TaskId from, const Message& message) {
  const auto* const weights = std::get_if<Weights>(&message);
  const auto* const passed = std::get_if<Passed>(&message);
  if (weights == nullptr && passed == nullptr) return;
  const auto found = under_way_.find(weights != nullptr ? weights->ticket : passed->ticket);
  const std::shared_ptr<Exchange> exchange = found == under_way_.end() ? nullptr : found->second.lock();
  if (!exchange || !exchange->awaits(from.rank)) return;
  if (weights == nullptr) return exchange->pass();
  exchange->receive(from.rank, *weights);
  for (const PieceValues& piece : weights->pieces) {
    if (exchange == dense_exchange_ && !dense_.store(piece))
      throw Error("{} answered with weights that were not asked for", from.name());
  }
  if (exchange->state() == PullState::kArrived && exchange->slice.step != kAnyStep)
    open_for_ = exchange->slice;
}

// A hint is for the next slice, so it lasts through the end of one.
void Pulls::end_slice(bool step_is_over) {
  for (std::vector<Prefetched>& of_table : prefetched_) {
    for (Prefetched& one : of_table) ++one.slices_passed;
    std::erase_if(of_table, [](const Prefetched& one) { return one.slices_passed > 1; });
  }
  if (!dense_exchange_) return;
  if (!step_is_over && dense_exchange_->slice.step != kAnyStep) return dense_.copy_out_of_messages();
  dense_exchange_.reset();
  dense_.drop();
}

void Pulls::forget() {
  for (std::vector<Prefetched>& of_table : prefetched_) of_table.clear();
  end_slice(true);
  open_for_.reset();
}

}  // namespace congru
