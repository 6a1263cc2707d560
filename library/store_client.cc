#include "library/store_client.h"

#include <numeric>

#include "base/error.h"

namespace congru {

template <class Condition>
void StoreClient::wait_until(const Condition& holds) {
  while (!holds()) {
    if (std::optional<Incoming> incoming = next_message(connection_, kWaitPeriod))
      handle(std::move(*incoming));
  }
}

StoreClient::StoreClient(StoreConnection& connection, const Declare& declare, const StartingValues& values)
    : connection_(connection) {
  connection.network().send(kScheduler, declare);
  wait_until([&] { return reply_.has_value(); });
  const Reply reply = std::exchange(reply_, std::nullopt).value();
  if (!reply.refusal.empty()) throw UsageError("{}", reply.refusal);
  calls_to_catch_up_ = reply.collective_calls;
  wait_until([&] { return parameters_.has_value(); });
  if (!repeats_calls()) {
    for (const auto& [parameter, given] : values) parameters_->assign(parameter, given);
    // A link keeps its order, so the answers show that the values have arrived.
    await_own_steps();
  }
  barrier();
}

void StoreClient::take_messages() {
  while (std::optional<Incoming> incoming = next_message(connection_, {})) handle(std::move(*incoming));
}

void StoreClient::handle(Incoming incoming) {
  std::visit(Overloaded{[&](Start& start) { on(std::move(start)); },
                        [&](Reply& reply) { reply_ = std::move(reply); },
                        [&](Compute& compute) { next_slice_ = compute; },
                        [&](LoopOver& over) { loop_over_ = std::move(over); },
                        [&](auto& /*other*/) {
                          if (parameters_) parameters_->remote().receive(incoming.from, incoming.message);
                        }},
             incoming.message);
}

// After the first, the servers have loaded a save: one that was asked for, or in a rollback.
void StoreClient::on(Start start) {
  if (parameters_ && phase_ == Phase::kOwnSlice && !loading_ && !repeats_calls() &&
      (stepped_outside_loop_ || parameters_->has_pushes())) {
    const Failed failed{"a server was lost during a step outside Store::steps, which cannot be done again"};
    connection_.network().send(kScheduler, failed);
    throw Error("{}", failed.reason);
  }
  generation_ = start.generation;
  connection_.network().enter(generation_);
  for (const Contact& server : start.servers) connection_.network().connect(server);
  parameters_.emplace(std::move(start), connection_.network());
  forget_pulls();
  attempt_ = 0;
  if (loop_over_) loop_over_->state.attempt = 0;
  if (reply_) reply_->attempt = 0;
  next_slice_.reset();
  slice_.reset();
  if (phase_ == Phase::kComputing) phase_ = Phase::kOutdated;
}

Slice StoreClient::slice_to_pull() const {
  if (phase_ == Phase::kComputing) return slice_.value().slice;
  if (phase_ == Phase::kOwnSlice && !repeats_calls())
    return {Split::kTrain, steps_done_ + 1, connection_.rank};
  return {Split::kTrain, kAnyStep};
}

void StoreClient::request(std::span<const Lookup> lookups, bool dense) {
  for (bool arrived = false; !arrived;) {
    const Index generation = generation_;
    parameters_->remote().request(slice_to_pull(), lookups, dense);
    wait_until(
        [&] { return generation_ != generation || parameters_->remote().state() != PullState::kWaiting; });
    if (generation_ != generation) continue;
    arrived = parameters_->remote().state() == PullState::kArrived;
    if (arrived) continue;
    // Other ranks have finished the step.
    expect(phase_ == Phase::kComputing, "no step to pass a rank that takes part in it");
    phase_ = Phase::kOutdated;
  }
  step_is_open_ = true;
}

void StoreClient::pull(ParameterId parameter, std::optional<Ids> rows, float* out) {
  close_abandoned_loop();
  const ParameterSpec& spec = parameters_->layout().parameter(parameter);
  const Matrix target{out, rows ? std::ssize(*rows) : spec.rows(), spec.cols()};
  if (!spec.by_rows()) {
    if (!has_dense_) request({}, true);
    has_dense_ = true;
    return parameters_->read_dense(parameter, rows, target);
  }
  // So that a large pull takes little more memory than its result.
  const Index each = 32 * rows_each_part(target.cols);
  for (Index first = 0; first < target.rows; first += each) {
    const Range part = chunk(target.rows, first, each);
    every_row_.resize(rows ? 0 : part.count);
    std::iota(every_row_.begin(), every_row_.end(), first);
    index_.build(rows ? rows->subspan(first, part.count) : Ids(every_row_));
    const Lookup lookup{parameter, &index_};
    request({&lookup, 1}, false);
    parameters_->remote().gather(lookup, target.row_range(part));
  }
}

void StoreClient::add(ParameterId parameter, std::optional<Ids> rows, const float* values) {
  close_abandoned_loop();
  if (phase_ == Phase::kBetweenSlices)
    throw UsageError("this rank has no slice to push for; in a loop, push before the slice's step()");
  parameters_->add(parameter, rows, values);
}

Index StoreClient::steps_done() {
  close_abandoned_loop();
  return steps_done_;
}

bool StoreClient::catching_up() {
  close_abandoned_loop();
  return phase_ == Phase::kOwnSlice && (repeats_calls() || store_is_ahead_);
}

void StoreClient::await_own_steps() {
  close_abandoned_loop();
  if (!step_is_open_) request({}, false);
}

void StoreClient::step(Index count) {
  close_abandoned_loop();
  if (phase_ == Phase::kBetweenSlices)
    throw UsageError("this rank has no slice to end; in a loop, call step() once for each slice");
  if (phase_ != Phase::kOwnSlice) return end_slice(count);
  const std::optional<double> new_rate = std::exchange(new_rate_, std::nullopt);
  if (repeats_calls()) return parameters_->drop_pushes();
  if (store_is_ahead_) {
    if (steps_ignored_++ == 0)
      fmt::print(stderr,
                 "step() does nothing here, since the run has resumed from a later place in the program\n");
    return parameters_->drop_pushes();
  }
  await_own_steps();
  parameters_->send_pushes(attempt_);
  connection_.network().send(
      kScheduler,
      Computed{{Split::kTrain, ++steps_done_, connection_.rank}, {0, count}, {}, attempt_, new_rate});
  stepped_outside_loop_ = true;
  forget_pulls();
}

void StoreClient::end_slice(Index count) {
  if (phase_ == Phase::kComputing) await_own_steps();
  phase_ == Phase::kComputing ? parameters_->send_pushes(slice_.value().attempt) : parameters_->drop_pushes();
  // Even an outdated slice is reported, which says that the rank is free.
  if (slice_)
    connection_.network().send(kScheduler,
                               Computed{slice_->slice, {0, count}, {}, slice_->attempt, new_rate_});
  slice_.reset();
  new_rate_.reset();
  phase_ = Phase::kBetweenSlices;
  forget_pulls();
}

Reply StoreClient::call(const Call& call) {
  connection_.network().send(kScheduler, call);
  wait_until([&] { return reply_.has_value(); });
  loading_ = false;
  Reply reply = std::exchange(reply_, std::nullopt).value();
  // Even a refused call may have had this rank skip steps.
  if (phase_ == Phase::kOwnSlice) adopt(reply);
  if (!reply.refusal.empty()) throw UsageError("{}", reply.refusal);
  return reply;
}

void StoreClient::adopt(const Reply& reply) {
  steps_done_ = reply.steps_done;
  attempt_ = reply.attempt;
  forget_pulls();
}

Reply StoreClient::collective_call(Call call) {
  close_abandoned_loop();
  if (phase_ != Phase::kOwnSlice)
    throw UsageError(
        "barrier, load and steps wait for every rank, so call them before or after a loop, not in it");
  // The servers must have all of its last step before they drop their sums.
  if (call.kind != Call::kBarrier && !repeats_calls()) await_own_steps();
  loading_ = call.kind != Call::kBarrier;
  call.number = ++collective_calls_;
  Reply reply = this->call(call);
  if (reply.uncounted) --collective_calls_;
  stepped_outside_loop_ = false;
  return reply;
}

void StoreClient::save(const std::string& folder) {
  close_abandoned_loop();
  if (!repeats_calls()) call({Call::kSave, folder});
}

void StoreClient::load(const std::string& folder) {
  collective_call({Call::kLoad, folder});
  store_is_ahead_ = false;
  steps_ignored_ = 0;
  parameters_->drop_pushes();
  new_rate_.reset();
}

Index StoreClient::enter_loop(const LoopSpec& spec, const std::string& folder) {
  close_abandoned_loop();
  if (phase_ == Phase::kOwnSlice && parameters_->has_pushes())
    throw UsageError("some pushes belong to no step; call step() before the loop, or push within it");
  const Reply reply = collective_call({.kind = Call::kEnterLoop,
                                       .path = folder,
                                       .loop = spec,
                                       .new_rate = new_rate_,
                                       .steps_ignored = steps_ignored_});
  steps_ignored_ = 0;
  new_rate_.reset();
  phase_ = Phase::kBetweenSlices;
  connection_.set_saves_on_signal(!folder.empty());
  connection_.network().send(kScheduler, Call{.kind = Call::kTakeSlices, .number = collective_calls_});
  return reply.slices > 0 ? reply.slices : spec.slices;
}

std::optional<Slice> StoreClient::next_slice() {
  if (phase_ == Phase::kComputing && parameters_->has_pushes())
    throw UsageError("slice {} of step {} has pushes, but did not end; call step() at the end of each slice",
                     slice_.value().slice.index, steps_done_);
  if (phase_ == Phase::kComputing || phase_ == Phase::kOutdated) end_slice(0);
  wait_until([&] { return next_slice_ || loop_over_; });
  if (loop_over_) {
    close_loop();
    return std::nullopt;
  }
  slice_ = std::exchange(next_slice_, std::nullopt);
  // Which slice came before is a matter of timing, so a rate that was set after it must not reach this one.
  new_rate_.reset();
  steps_done_ = slice_.value().slice.step - 1;
  phase_ = Phase::kComputing;
  forget_pulls();
  return slice_.value().slice;
}

void StoreClient::abandon_loop(bool tell_now) {
  if (phase_ == Phase::kOwnSlice || phase_ == Phase::kLeaving) return;
  phase_ = tell_now ? Phase::kLeaving : Phase::kAbandoned;
  if (tell_now) connection_.network().send(kScheduler, Call{Call::kLeaveLoop});
}

void StoreClient::close_abandoned_loop() {
  if (phase_ != Phase::kAbandoned && phase_ != Phase::kLeaving) return;
  abandon_loop(true);
  wait_until([&] { return loop_over_.has_value(); });
  close_loop();
}

void StoreClient::close_loop() {
  const LoopOver over = std::exchange(loop_over_, std::nullopt).value();
  adopt(over.state);
  store_is_ahead_ = over.store_is_ahead;
  parameters_->drop_pushes();
  slice_.reset();
  next_slice_.reset();
  new_rate_.reset();
  phase_ = Phase::kOwnSlice;
  connection_.set_saves_on_signal(false);
}

}  // namespace congru
