#pragma once

#include <list>
#include <map>

#include "library/reading.h"
#include "library/store_connection.h"

namespace congru {

// One rank's side of the protocol, for one thread, on host memory and on arguments that are checked. A call
// that is refused is a UsageError. After any other exception, the run is over.
class StoreClient {
 public:
  using StartingValues = std::map<ParameterId, std::shared_ptr<const std::vector<float>>>;

  // Waits for all ranks, and for the starting values of rank 0.
  StoreClient(StoreConnection& connection, const Declare& declare, const StartingValues& values);

  // What a slice's sum is divided by: a count, or a weight that also multiplies its pushes.
  struct Share {
    Index count = 0;
    std::optional<double> weight;
  };

  struct EnteredLoop {
    Index first_step = 0;
    Index slices = 0;
  };

  // For the messages about the next collective call.
  void set_place(std::string where) { where_ = std::move(where); }
  // See Store::Settings.
  void set_settings(std::string settings, bool are_own) {
    settings_ = std::move(settings);
    settings_are_own_ = are_own;
  }
  const std::string& settings() const { return settings_; }

  // It does not wait. The pull goes on whenever the client takes messages, and any call that must come after
  // it waits for it.
  void begin_pull(std::vector<Wanted> wanted, std::function<void()> on_done);
  bool has_pulls() const { return !readings_.empty(); }
  // Takes messages until those are done, or for about this long.
  void await_pulls(std::chrono::milliseconds most);
  // The same for one message, or until StoreConnection::wake.
  void take_next_message();
  void pull(std::vector<Wanted> wanted);
  // See Store::prefetch. They have no `out`.
  void prefetch(std::span<const Wanted> wanted);
  // See RankParameters::add.
  void add(ParameterId parameter, std::optional<Ids> rows, const float* values, bool last = false);
  bool send_ahead(ParameterId parameter, const float* values);
  // Of a table for any id. Without `with_ids`, the list is empty.
  std::pair<Index, std::vector<Index>> list(ParameterId table, bool with_ids);
  void step(Share share);
  void log(NamedNumbers figures) { log_ = std::move(figures); }
  void set_rate(double rate) { new_rate_ = rate; }
  void set_groups(std::vector<ParameterGroup> groups) { groups_ = std::move(groups); }
  void edit(ParameterId parameter, std::optional<Ids> rows, const float* values, int slot);
  Index seed() const { return parameters_->seed(); }
  Index steps_done();
  Reply count_updates();
  void set_updates(const std::vector<Index>& updates) {
    collective_call({.kind = Call::kSetUpdates, .updates = updates});
  }
  void redraw(const Redraw& order) { collective_call({.kind = Call::kRedraw, .redraw = order}); }
  // See Store::catching_up.
  bool catching_up();
  // Waits until this rank's steps are applied. By then every server has all that it has sent.
  void await_own_steps();
  bool has_unsent_pushes() const { return parameters_->has_pushes(); }

  void barrier() { collective_call({Call::kBarrier}); }
  void save(const std::string& folder);
  Misfits load(const std::string& folder, bool strict);
  // `ids` are for a table for any id.
  void assign(ParameterId parameter, Ids ids, const float* values);

  // Store::once and Store::evaluate. The first returns the value, if the journal has it. If not, the rank
  // gives its part. For that it gets the value; or, on rank 0, all parts, from which it must give the value.
  std::optional<std::string> ask_for_value(Call::Kind kind, Description data);
  Reply give_part(std::string part) { return give({.kind = Call::kGivePart, .value = std::move(part)}); }
  std::string give_value(std::string value, NamedNumbers figures) {
    return give({.kind = Call::kGiveValue, .value = std::move(value), .figures = std::move(figures)})
        .value.value();
  }
  // In place of either.
  void give_up(std::string reason);

  EnteredLoop enter_loop(const LoopSpec& spec, const std::string& folder, Description data = {});
  // Nothing once the loop is over. Its step counts from 1.
  std::optional<Compute> next_slice();
  // The rank asks for no more slices. The scheduler hears that now, or else before the rank's next call.
  void abandon_loop(bool tell_now);
  // Waits for the end of such a loop.
  void close_abandoned_loop();

  // Whether a call can begin without waiting; whether `step` can end so; and, after waiting about this long,
  // whether `next_slice` can.
  bool is_ready() const { return phase_ < Phase::kAbandoned && !has_pulls(); }
  bool can_step() { return is_ready() && parameters_->pulls().is_open(slice_to_pull()); }
  bool has_next_slice_within(std::chrono::milliseconds most);

  bool in_loop() const { return phase_ > Phase::kFindingValue; }

  // Between calls: takes the messages that have come.
  void take_messages();

 private:
  enum class Phase {
    kOwnSlice,       // Outside a loop, where the rank is one slice of every step.
    kFindingValue,   // In the function of once() or evaluate().
    kInPastLoop,     // In a loop that has nothing left to do.
    kBetweenSlices,  // In a loop, as are all below.
    kComputing,
    kOutdated,  // Its slice no longer counts. Pulls get any weights, and pushes are dropped.
    kAbandoned,
    kLeaving,  // The scheduler knows.
  };

  void handle(Incoming incoming);
  void on(Start start);
  template <class Condition>
  void wait_until(const Condition& holds, std::optional<std::chrono::milliseconds> most = {});
  void advance_pulls();
  void note_passed();
  void finish_pulls();
  void finish_pulls_into(std::span<const float> memory);
  // Before a call that must come after all earlier ones.
  void settle();
  Reply call(Call call);
  Reply give(Call call);
  void require_slice(const char* call) const;
  Reply collective_call(Call call);
  void adopt(const Reply& reply);
  void close_loop();
  void end_slice(Share share);
  void begin_own_slice();
  // Returns the slice's report, but for which slice it is.
  Computed send_pushes(Share share);
  void note_edit(ParameterId parameter);
  // Before a call whose answer must come after them.
  void await_edits(Call& call);
  Slice slice_to_pull() const;
  // Of every server, for no weights.
  Fetch ask_everyone(std::optional<Listing> listing = {});

  StoreConnection& connection_;
  std::optional<RankParameters> parameters_;
  Index generation_ = 0;
  Reading::SpareRooms spare_rooms_;
  std::list<Reading> readings_;
  std::vector<RowIndex> hinted_;

  // What has come from the scheduler, and is not yet used.
  std::optional<Reply> reply_;
  std::optional<Compute> next_slice_;
  std::optional<LoopOver> loop_over_;

  Phase phase_ = Phase::kOwnSlice;
  std::optional<Compute> slice_;  // In a loop. A rollback takes it away.
  Index step_of_next_slice_ = 0;  // In a loop: probably, or 0.
  Index steps_done_ = 0;
  Index attempt_ = 0;  // Of its own slice.
  std::optional<double> new_rate_;
  std::vector<ParameterGroup> groups_;
  Index collective_calls_ = 0;
  bool catching_up_ = false;
  bool has_ignored_steps_ = false;
  std::string where_;
  std::string settings_;
  bool settings_are_own_ = false;
  NamedNumbers log_;
  Stopwatch since_slice_began_;
  double pull_seconds_ = 0;            // Since then.
  std::vector<ParameterId> edited_;    // Since its last step or call.
  std::optional<Index> edited_in_;     // See Call.
  bool stepped_outside_loop_ = false;  // Since the last collective call.
  bool loading_ = false;               // Its present call may have the servers load a save.
};

}  // namespace congru
