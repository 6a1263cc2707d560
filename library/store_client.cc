#include "library/store_client.h"

#include <algorithm>

#include "base/error.h"

namespace congru {

template <class Condition>
void StoreClient::wait_until(const Condition& holds, std::optional<std::chrono::milliseconds> most) {
  for (const Stopwatch watch;
       !holds() && (!most || watch.seconds() < std::chrono::duration<double>(*most).count());)
    take_next_message();
}

void StoreClient::take_next_message() {
  if (connection_.interrupted)
    throw Error("this rank was interrupted while it waited, so it can no longer take part in the run");
  if (std::optional<Incoming> incoming = next_message(connection_, kWaitPeriod)) handle(std::move(*incoming));
}

StoreClient::StoreClient(StoreConnection& connection, const Declare& declare, const StartingValues& values)
    : connection_(connection) {
  connection.network().send(kScheduler, declare);
  wait_until([&] { return reply_.has_value(); });
  const Reply reply = std::exchange(reply_, std::nullopt).value();
  if (!reply.refusal.empty()) throw UsageError("{}", reply.refusal);
  catching_up_ = reply.catching_up;
  wait_until([&] { return parameters_.has_value(); });
  for (const auto& [parameter, given] : catching_up_ ? StartingValues{} : values) {
    parameters_->assign(parameter, std::nullopt, given->data());
    note_edit(parameter);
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
                          if (parameters_) parameters_->pulls().receive(incoming.from, incoming.message);
                        }},
             incoming.message);
  advance_pulls();
}

// After the first, the servers have loaded a save: one that was asked for, or in a rollback.
void StoreClient::on(Start start) {
  if (parameters_ && phase_ == Phase::kOwnSlice && !loading_ && !catching_up_ &&
      (stepped_outside_loop_ || parameters_->has_pushes())) {
    const Failed failed{
        "a server was lost during a step outside Store::steps, and such a step cannot be repeated; train "
        "inside a Store::steps loop to recover from lost servers"};
    connection_.network().send(kScheduler, failed);
    throw Error("{}", failed.reason);
  }
  generation_ = start.generation;
  connection_.network().enter(generation_);
  for (const Contact& server : start.servers) connection_.network().connect(server);
  for (Reading& reading : readings_) reading.ask_again();
  parameters_.emplace(std::move(start), connection_.network(), connection_.rank);
  attempt_ = 0;
  if (loop_over_) loop_over_->state.attempt = 0;
  if (reply_) reply_->attempt = 0;
  next_slice_.reset();
  slice_.reset();
  if (phase_ == Phase::kComputing) phase_ = Phase::kOutdated;
}

Slice StoreClient::slice_to_pull() const {
  if (phase_ == Phase::kComputing) return slice_.value().slice;
  if (!in_loop() && !catching_up_) return {Split::kTrain, steps_done_ + 1, connection_.rank};
  return {Split::kTrain, kAnyStep};
}

void StoreClient::begin_pull(std::vector<Wanted> wanted, std::function<void()> on_done) {
  close_abandoned_loop();
  // The client has room for one slot of the dense weights.
  const bool wants_state =
      std::ranges::any_of(wanted, [](const Wanted& one) { return one.slot != kWeightSlot; });
  if (wants_state) settle();
  for (const Wanted& one : wanted) finish_pulls_into(one.out);
  readings_.emplace_back(std::move(wanted), spare_rooms_, std::move(on_done));
  advance_pulls();
  if (wants_state) settle();
}

void StoreClient::advance_pulls() {
  for (auto reading = readings_.begin(); reading != readings_.end();) {
    const PullState state = reading->advance(*parameters_, slice_to_pull());
    if (state != PullState::kPassed) {
      reading = state == PullState::kArrived ? readings_.erase(reading) : std::next(reading);
      continue;
    }
    note_passed();
    for (Reading& one : readings_) one.ask_again();
    reading = readings_.begin();
  }
}

// Other ranks have finished the step.
void StoreClient::note_passed() {
  expect(phase_ == Phase::kComputing, "no step to pass a rank that takes part in it");
  phase_ = Phase::kOutdated;
}

void StoreClient::await_pulls(std::chrono::milliseconds most) {
  const Stopwatch watch;
  wait_until([&] { return !has_pulls(); }, most);
  pull_seconds_ += watch.seconds();
}

void StoreClient::finish_pulls_into(std::span<const float> memory) {
  wait_until([&] {
    return std::ranges::none_of(readings_, [&](const Reading& one) { return one.writes_to(memory); });
  });
}

void StoreClient::finish_pulls() {
  while (has_pulls()) await_pulls(kWaitPeriod);
}

void StoreClient::settle() {
  finish_pulls();
  close_abandoned_loop();
}

void StoreClient::pull(std::vector<Wanted> wanted) {
  begin_pull(std::move(wanted), [] {});
  settle();
}

void StoreClient::prefetch(std::span<const Wanted> wanted) {
  const bool has_slices = phase_ == Phase::kComputing || phase_ == Phase::kBetweenSlices;
  const Index step = has_slices                                    ? step_of_next_slice_
                     : phase_ == Phase::kOwnSlice && !catching_up_ ? steps_done_ + 2
                                                                   : 0;
  if (step == 0) return;
  hinted_.resize(std::max(hinted_.size(), wanted.size()));
  std::vector<WantedRows> rows;
  for (const Wanted& one : wanted) {
    Ids ids = one.rows.value();
    if (RowIndex& index = hinted_[rows.size()]; !ascend(ids)) {
      index.build(ids);
      ids = index.distinct();
    }
    rows.push_back({one.parameter, ids, one.known_only});
  }
  parameters_->pulls().prefetch(step, rows);
}

Fetch StoreClient::ask_everyone(std::optional<Listing> listing) {
  const Stopwatch watch;
  while (true) {
    const Index generation = generation_;
    Fetch fetch = parameters_->pulls().begin({.slice = slice_to_pull(), .listing = listing});
    wait_until([&] { return generation_ != generation || fetch.state() != PullState::kWaiting; });
    if (generation_ != generation) continue;
    if (fetch.state() == PullState::kArrived) {
      pull_seconds_ += watch.seconds();
      return fetch;
    }
    note_passed();
  }
}

std::pair<Index, std::vector<Index>> StoreClient::list(ParameterId table, bool with_ids) {
  settle();
  Fetch fetch = ask_everyone(Listing{table, with_ids});
  Exchange& answers = fetch.last_exchange();
  std::ranges::sort(answers.listed_ids);
  return {answers.listed_rows, std::move(answers.listed_ids)};
}

void StoreClient::require_slice(const char* call) const {
  if (phase_ == Phase::kFindingValue)
    throw UsageError(
        "{} was called inside once() or evaluate(), which not every rank runs; train outside them", call);
  if (phase_ == Phase::kBetweenSlices || phase_ == Phase::kInPastLoop)
    throw UsageError(
        "{} was called while this rank has no slice in progress; in a steps() loop, push, and then call "
        "step() once "
        "for each slice",
        call);
}

void StoreClient::add(ParameterId parameter, std::optional<Ids> rows, const float* values, bool last) {
  close_abandoned_loop();
  require_slice("push");
  const ParameterSpec& spec = parameters_->layout().parameter(parameter);
  finish_pulls_into(std::span(values, (rows ? std::ssize(*rows) : spec.rows()) * spec.cols()));
  parameters_->add(parameter, rows, values, last);
}

void StoreClient::edit(ParameterId parameter, std::optional<Ids> rows, const float* values, int slot) {
  settle();
  if (phase_ != Phase::kFindingValue) require_slice("edit");
  if (phase_ == Phase::kOutdated || catching_up()) return;
  const Slice slice = slice_to_pull();
  const Assign like{
      .slot = slot,
      .edit = Edit{slice.step, slice.index, slice_ ? std::optional(slice_->attempt) : std::nullopt}};
  note_edit(parameter);
  parameters_->assign(parameter, rows, values, like);
}

void StoreClient::note_edit(ParameterId parameter) {
  edited_.push_back(parameter);
  edited_in_ = edited_in_.value_or(generation_);
}

// A link keeps its order, so the answers show that they have arrived.
void StoreClient::await_edits(Call& call) {
  edited_.clear();
  call.edited_in = std::exchange(edited_in_, std::nullopt);
  if (call.edited_in) ask_everyone();
}

Reply StoreClient::count_updates() {
  settle();
  return call({Call::kCountUpdates});
}

void StoreClient::begin_own_slice() {
  parameters_->sender().begin({{Split::kTrain, steps_done_ + 1, connection_.rank}, attempt_});
}

bool StoreClient::send_ahead(ParameterId parameter, const float* values) {
  settle();
  // Within a host, comparing it later would take as long as sending it then.
  if (parameters_->pulls().are_near()) return false;
  if (phase_ == Phase::kOwnSlice) begin_own_slice();
  const bool counts = phase_ == Phase::kComputing || (phase_ == Phase::kOwnSlice && !catching_up());
  return counts && parameters_->sender().send_ahead(parameter, values);
}

Index StoreClient::steps_done() {
  settle();
  return steps_done_;
}

bool StoreClient::catching_up() {
  settle();
  return catching_up_;
}

void StoreClient::await_own_steps() {
  settle();
  if (!parameters_->pulls().is_open(slice_to_pull())) ask_everyone();
}

Computed StoreClient::send_pushes(Share share) {
  if (share.weight == 0) parameters_->drop_pushes();
  Computed report{
      .score = {0, share.count}, .weight = share.weight.value_or(0), .left_out = parameters_->left_out()};
  // A slice without gradients may have been passed over by the program, and so have the groups of another.
  if (std::ssize(report.left_out) < parameters_->layout().parameter_count()) report.groups = groups_;
  parameters_->send_pushes(static_cast<float>(share.weight.value_or(1)));
  report.edited = std::exchange(edited_, {});
  edited_in_.reset();
  report.log = std::exchange(log_, {});
  const double pull_seconds = std::exchange(pull_seconds_, 0);
  report.cost = {std::max(0.0, std::exchange(since_slice_began_, {}).seconds() - pull_seconds), pull_seconds};
  return report;
}

void StoreClient::step(Share share) {
  settle();
  require_slice("step()");
  if (phase_ != Phase::kOwnSlice) return end_slice(share);
  const std::optional<double> new_rate = std::exchange(new_rate_, std::nullopt);
  if (catching_up_) {
    ++steps_done_;
    if (!std::exchange(has_ignored_steps_, true))
      fmt::print(stderr,
                 "step() does nothing here, since the run has resumed from a later place in the program\n");
    return parameters_->drop_pushes();
  }
  await_own_steps();
  begin_own_slice();
  parameters_->pulls().end_slice(true);
  Computed report = send_pushes(share);
  report.slice = {Split::kTrain, ++steps_done_, connection_.rank};
  report.attempt = attempt_;
  report.new_rate = new_rate;
  connection_.network().send(kScheduler, std::move(report));
  stepped_outside_loop_ = true;
}

void StoreClient::end_slice(Share share) {
  if (phase_ == Phase::kComputing) await_own_steps();
  // Unless its run repeats, another slice of the step may come to this rank.
  parameters_->pulls().end_slice(!slice_ ||
                                 (slice_->run_repeats && step_of_next_slice_ > slice_->slice.step));
  Computed report = phase_ == Phase::kComputing ? send_pushes(share) : Computed{.score = {0, share.count}};
  parameters_->drop_pushes();
  // Even an outdated slice is reported, which says that the rank is free.
  if (slice_) {
    report.slice = slice_->slice;
    report.attempt = slice_->attempt;
    report.new_rate = new_rate_;
    connection_.network().send(kScheduler, std::move(report));
  }
  slice_.reset();
  new_rate_.reset();
  log_.clear();
  phase_ = Phase::kBetweenSlices;
}

Reply StoreClient::call(Call call) {
  // Even a refused one may have had this rank skip steps.
  const bool moves_on = call.collective() || call.kind == Call::kGivePart || call.kind == Call::kGiveValue;
  connection_.network().send(kScheduler, std::move(call));
  wait_until([&] { return reply_.has_value(); });
  loading_ = false;
  Reply reply = std::exchange(reply_, std::nullopt).value();
  if (moves_on) adopt(reply);
  if (!reply.refusal.empty()) throw UsageError("{}", reply.refusal);
  return reply;
}

void StoreClient::adopt(const Reply& reply) {
  steps_done_ = reply.steps_done;
  attempt_ = reply.attempt;
  catching_up_ = reply.catching_up;
  collective_calls_ = reply.collective_calls;
  step_of_next_slice_ = 0;
  parameters_->pulls().forget();
}

Reply StoreClient::collective_call(Call call) {
  settle();
  if (phase_ != Phase::kOwnSlice)
    throw UsageError("assign, barrier, evaluate, load, once and steps wait for every rank, so call them {}",
                     in_loop() ? "before or after a loop, not in it" : "outside once() and evaluate()");
  // The servers must have all of its last step before they drop their sums.
  if (call.kind != Call::kBarrier && !catching_up_) await_own_steps();
  await_edits(call);
  loading_ = call.kind == Call::kLoad || call.kind == Call::kEnterLoop;
  call.number = ++collective_calls_;
  call.where = where_;
  call.steps_done = steps_done_;
  Reply reply = this->call(std::move(call));
  stepped_outside_loop_ = false;
  return reply;
}

void StoreClient::save(const std::string& folder) {
  settle();
  // So its edits are carried out, at a place that the journal has.
  if (phase_ == Phase::kOwnSlice && connection_.setup.workers == 1) barrier();
  if (!in_loop() && edited_in_)
    throw UsageError(
        "the servers do not have this rank's edits yet; call barrier() on every rank, and then save");
  if (!catching_up_) call({.kind = Call::kSave, .path = folder, .value = settings_});
}

Misfits StoreClient::load(const std::string& folder, bool strict) {
  const Reply reply = collective_call({.kind = Call::kLoad, .path = folder, .strict = strict});
  parameters_->drop_pushes();
  new_rate_.reset();
  settings_ = reply.value.value_or("");
  return reply.misfits;
}

void StoreClient::assign(ParameterId parameter, Ids ids, const float* values) {
  collective_call({Call::kAssign});
  if (connection_.rank == 0 && !catching_up_) {
    parameters_->assign(parameter,
                        parameters_->layout().parameter(parameter).any_id ? std::optional(ids) : std::nullopt,
                        values);
    note_edit(parameter);
  }
  barrier();
}

std::optional<std::string> StoreClient::ask_for_value(Call::Kind kind, Description data) {
  Reply reply = collective_call({.kind = kind, .data = std::move(data)});
  if (!reply.value) phase_ = Phase::kFindingValue;
  return std::move(reply.value);
}

Reply StoreClient::give(Call call) {
  settle();
  await_edits(call);
  call.number = collective_calls_;
  phase_ = Phase::kOwnSlice;
  Reply reply = this->call(std::move(call));
  if (!reply.value) phase_ = Phase::kFindingValue;
  return reply;
}

void StoreClient::give_up(std::string reason) {
  try {
    if (phase_ == Phase::kFindingValue) give({.kind = Call::kGivePart, .failure = std::move(reason)});
  } catch (const UsageError&) {
    // It is this very reason.
  }
}

StoreClient::EnteredLoop StoreClient::enter_loop(const LoopSpec& spec, const std::string& folder,
                                                 Description data) {
  settle();
  if (phase_ == Phase::kOwnSlice && parameters_->has_pushes())
    throw UsageError(
        "the pushes made before this steps() loop belong to no step; call step() before the loop, or move "
        "them into the loop");
  const Reply reply = collective_call({.kind = Call::kEnterLoop,
                                       .path = folder,
                                       .value = settings_,
                                       .settings_are_own = settings_are_own_,
                                       .data = std::move(data),
                                       .loop = spec,
                                       .new_rate = new_rate_});
  new_rate_.reset();
  settings_ = reply.value.value_or("");
  phase_ = reply.is_over ? Phase::kInPastLoop : Phase::kBetweenSlices;
  if (!reply.is_over) {
    connection_.set_saves_on_signal(!folder.empty());
    connection_.network().send(kScheduler, Call{.kind = Call::kTakeSlices, .number = collective_calls_});
  }
  return {reply.first_step, reply.slices};
}

bool StoreClient::has_next_slice_within(std::chrono::milliseconds most) {
  if (phase_ != Phase::kBetweenSlices || has_pulls()) return false;
  wait_until([&] { return next_slice_ || loop_over_; }, most);
  return next_slice_ || loop_over_;
}

std::optional<Compute> StoreClient::next_slice() {
  finish_pulls();
  if (phase_ == Phase::kInPastLoop) phase_ = Phase::kOwnSlice;
  if (!in_loop()) return std::nullopt;
  if (phase_ == Phase::kComputing && parameters_->has_pushes())
    throw UsageError("slice {} of step {} has pushes, but did not end; call step() at the end of each slice",
                     slice_.value().slice.index, steps_done_);
  if (phase_ == Phase::kComputing || phase_ == Phase::kOutdated) end_slice({});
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
  since_slice_began_ = {};
  pull_seconds_ = 0;
  parameters_->sender().begin(slice_.value());
  step_of_next_slice_ = steps_done_ + (slice_.value().slice.index + 1 == slice_.value().run.end() ? 2 : 1);
  return slice_;
}

void StoreClient::abandon_loop(bool tell_now) {
  finish_pulls();
  if (phase_ == Phase::kInPastLoop) phase_ = Phase::kOwnSlice;
  if (!in_loop() || phase_ == Phase::kLeaving) return;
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
  edited_.clear();
  edited_in_.reset();
  parameters_->drop_pushes();
  slice_.reset();
  next_slice_.reset();
  new_rate_.reset();
  phase_ = Phase::kOwnSlice;
  begin_own_slice();
  connection_.set_saves_on_signal(false);
}

}  // namespace congru
