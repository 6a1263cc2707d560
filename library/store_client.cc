#include "library/store_client.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "ops/devices.h"

namespace congru {
namespace {

// The links' deadlines, and the scheduler's, end every such wait.
Incoming await_message(StoreConnection& connection) {
  std::optional<Incoming> incoming;
  while (!incoming) incoming = next_message(connection, std::chrono::milliseconds(50));
  return std::move(*incoming);
}

Start agreed_start(StoreConnection& connection, const Declare& declare) {
  connection.network().send(kScheduler, declare);
  Incoming incoming = await_message(connection);
  if (const auto* reply = std::get_if<Reply>(&incoming.message)) throw UsageError("{}", reply->refusal);
  return std::get<Start>(std::move(incoming.message));
}

}  // namespace

std::optional<Incoming> next_message(StoreConnection& connection, std::chrono::milliseconds timeout) {
  std::optional<Incoming> incoming = connection.receive(timeout);
  if (!incoming) return incoming;
  if (const auto* failed = std::get_if<Failed>(&incoming->message)) throw Error("{}", failed->reason);
  const auto* lost = std::get_if<Lost>(&incoming->message);
  if (lost == nullptr) return incoming;
  connection.network().send(kScheduler, Unreachable{{incoming->from, lost->incarnation}, lost->how});
  throw Error("{} was lost: {}", incoming->from.name(), lost->how);
}

Reply ask_scheduler(StoreConnection& connection, const Call& call) {
  connection.network().send(kScheduler, call);
  return std::get<Reply>(await_message(connection).message);
}

StoreClient::StoreClient(StoreConnection& connection, const Declare& declare, const StartingValues& values)
    : connection_(connection),
      start_(agreed_start(connection, declare)),
      layout_(start_.model_info),
      cpu_(open_cpu(1)),
      parameters_(*cpu_, layout_, start_, connection.network()),
      pushed_(layout_.parameter_count()) {
  for (const ParameterSpec& spec : start_.model_info.parameters)
    row_sums_.emplace_back(*cpu_, spec.rows(), spec.cols());
  for (const Contact& server : start_.servers) connection.network().connect(server);
  for (const auto& [parameter, given] : values) assign(parameter, given);
  // A link keeps its order, so the answers show that the values have arrived.
  await_own_steps();
  call({Call::kBarrier});
}

void StoreClient::assign(ParameterId parameter, const std::shared_ptr<const std::vector<float>>& values) {
  const Range pieces = layout_.pieces_of(parameter);
  for (PieceId id = pieces.first; id < pieces.end(); ++id) {
    const Piece& piece = layout_.piece(id);
    const Index each = rows_each_part(piece.cols);
    for (Index first = 0; first < piece.rows; first += each) {
      const Range rows = chunk(piece.rows, first, each);
      const auto row = [&](Index place) {
        return std::span(*values).subspan(layout_.first_element(piece, place), piece.cols);
      };
      Payload payload{values, std::as_bytes(row(first))};
      if (rows.count > 1) {
        const auto gathered = std::make_shared<std::vector<float>>(rows.count * piece.cols);
        for (Index at = 0; at < rows.count; ++at)
          std::ranges::copy(row(first + at), &(*gathered)[at * piece.cols]);
        payload = {gathered, std::as_bytes(std::span(*gathered))};
      }
      connection_.network().send(server_id(start_.shard_of_piece[id]),
                                 Assign{id, first * piece.cols, payload});
    }
  }
}

void StoreClient::request(std::span<const Lookup> lookups, bool dense) {
  parameters_.request({Split::kTrain, steps_done_ + 1, connection_.rank}, lookups, dense);
  while (parameters_.state() == PullState::kWaiting) {
    const Incoming incoming = await_message(connection_);
    parameters_.receive(incoming.from, incoming.message);
  }
  expect(parameters_.state() == PullState::kArrived, "no step to pass a rank that takes part in it");
  step_is_open_ = true;
}

void StoreClient::pull_rows(ParameterId table, Ids ids, float* out) {
  index_.build(ids);
  const Lookup lookup{table, &index_};
  request({&lookup, 1}, false);
  parameters_.gather(lookup, {out, std::ssize(ids), layout_.parameter(table).cols()});
}

void StoreClient::pull(ParameterId parameter, std::optional<Ids> rows, float* out) {
  const ParameterSpec& spec = layout_.parameter(parameter);
  const Matrix target{out, rows ? std::ssize(*rows) : spec.rows(), spec.cols()};
  if (!spec.by_rows()) {
    if (!has_dense_) request({}, true);
    has_dense_ = true;
    const ConstMatrix weights = parameters_.dense(parameter);
    if (rows) return cpu_->gather_rows(weights, *rows, target);
    std::copy_n(weights.data, weights.size(), out);
    return;
  }
  // So that a large pull takes little more memory than its result.
  const Index each = 32 * rows_each_part(spec.cols());
  for (Index first = 0; first < target.rows; first += each) {
    const Range part = chunk(target.rows, first, each);
    every_row_.resize(rows ? 0 : part.count);
    std::iota(every_row_.begin(), every_row_.end(), first);
    pull_rows(parameter, rows ? rows->subspan(first, part.count) : Ids(every_row_), target.row(first));
  }
}

void StoreClient::add(ParameterId parameter, std::optional<Ids> rows, const float* values) {
  const ParameterSpec& spec = layout_.parameter(parameter);
  const Index size = rows ? std::ssize(*rows) * spec.cols() : spec.size();
  if (size == 0) return;
  const bool first = !pushed_[parameter];
  pushed_[parameter] = true;
  if (spec.by_rows()) {
    every_row_.resize(rows ? 0 : spec.rows());
    std::iota(every_row_.begin(), every_row_.end(), 0);
    if (first) row_sums_[parameter].clear();
    std::copy_n(values, size, row_sums_[parameter].append(rows.value_or(every_row_)).data);
    return;
  }
  const Matrix sum = parameters_.gradient(parameter);
  if (!rows) return cpu_->copy({values, 1, size}, {sum.data, 1, size}, first ? Write::kAssign : Write::kAdd);
  if (first) cpu_->zero({sum.data, 1, sum.size()});
  for (const Index row : *rows) {
    cpu_->copy({values, 1, sum.cols}, sum.row_range({row, 1}), Write::kAdd);
    values += sum.cols;
  }
}

void StoreClient::await_own_steps() {
  if (!step_is_open_) request({}, false);
}

void StoreClient::step(Index count) {
  await_own_steps();
  for (ParameterId id = 0; id < layout_.parameter_count(); ++id) {
    if (!pushed_[id]) continue;
    pushed_[id] = false;
    if (layout_.parameter(id).by_rows()) {
      row_sums_[id].merge();
      parameters_.push(id, row_sums_[id]);
    } else {
      parameters_.push(id);
    }
  }
  parameters_.push_no_more();
  connection_.network().send(kScheduler,
                             Stepped{++steps_done_, count, std::exchange(new_rate_, std::nullopt)});
  step_is_open_ = has_dense_ = false;
}

void StoreClient::call(const Call& call) {
  if (call.kind == Call::kLoad) await_own_steps();
  step_is_open_ = has_dense_ = false;
  // Even a refused call may have had this rank sit steps out.
  const Reply reply = ask_scheduler(connection_, call);
  steps_done_ = reply.steps_done;
  if (!reply.refusal.empty()) throw UsageError("{}", reply.refusal);
  if (call.kind != Call::kLoad) return;
  pushed_.assign(pushed_.size(), false);
  new_rate_.reset();
}

}  // namespace congru
