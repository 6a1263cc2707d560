#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <future>
#include <iterator>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace congru {

// A call was wrong or was refused, and did nothing. The message names the parameter, and says what to do.
class StoreError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The run is over: a rank, a server or the scheduler has failed, and was not replaced.
// Every later call throws this again.
class PeerLost : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// All ranks must give the same.
struct StoreOptions {
  // What a step does with the sum of all pushes. The optimizers are PyTorch's, and Adam is AdamW. `kAdd` adds
  // the sum to the values, and `kAssign` puts it in their place. `kRowWiseAdagrad` keeps one float of state
  // for each row, and is only for a table's own rule.
  enum class Rule { kSgd, kAdam, kAdagrad, kAdadelta, kAdd, kAssign, kRowWiseAdagrad };

  Rule rule = Rule::kSgd;
  double rate = 0.01;
  double momentum = 0;  // For SGD.
  double weight_decay = 0;
  double clip = 0;  // Above 0, the limit on the norm of a step's whole gradient.
  // Above 0, each rank's step is applied on its own, and a rank may be this many steps ahead of the slowest.
  int staleness = 0;
  std::uint32_t seed = 1;  // For uniform starting values.
  // Called about ten times a second, on the thread of a call that waits. If it throws, the call ends and
  // throws that. If it must wait for others for two more seconds, this rank's part in the run is over. This
  // is how Ctrl-C can interrupt a wait. It may differ between ranks.
  std::function<void()> on_wait{};
  // Then the ranks' seeds may differ, and rank 0's counts.
  bool follows_seed = false;
  // Then a loop refuses a folder of another seed. Otherwise it resumes with that one.
  bool chooses_seed = true;
};

// The line of a call, for the messages about it. It fills itself in.
struct Place {
  // NOLINTNEXTLINE(google-explicit-constructor)
  Place(std::string_view file = __builtin_FILE(), int line = __builtin_LINE())
      : words(std::filesystem::path(file).filename().string() + ":" + std::to_string(line)) {}

  std::string words;
};

// Numbers by name, for the progress line, metrics.jsonl and TensorBoard.
using Figures = std::map<std::string, double>;
// What data is, in words, such as {{"the file a.csv", "9 rows"}}. A run does not resume with other data.
using DataFacts = std::map<std::string, std::string>;

// For Store::set_rule. The arguments and their defaults are torch.optim's, and each rule reads only its own.
struct ParameterRule {
  StoreOptions::Rule rule = StoreOptions::Rule::kSgd;
  double rate = 0.01;
  double momentum = 0;
  double weight_decay = 0;
  double dampening = 0;
  bool nesterov = false;
  double beta1 = 0.9;  // Also Adadelta's rho.
  double beta2 = 0.999;
  std::optional<double> epsilon{};
  double rate_decay = 0;  // Adagrad's lr_decay.
  double initial_accumulator = 0;
  bool maximize = false;
  bool decoupled_weight_decay = true;  // Adam is AdamW.
};

// For Store::set_groups.
struct RuleGroup {
  std::vector<std::string> names;
  ParameterRule rule;
};

// For Store::draw_rows: uniform within `spread` of the mean, or normal with that standard deviation.
struct RowDistribution {
  bool normal = false;
  double mean = 0;
  double spread = 0;
  double lowest = -std::numeric_limits<double>::infinity();  // It is truncated to these.
  double highest = std::numeric_limits<double>::infinity();
};

// What Store::load has not loaded. A parameter whose shape differs is in both.
struct NotLoaded {
  std::vector<std::string> missing;     // Of the store.
  std::vector<std::string> unexpected;  // Of the save.
};

// For Store::set_storage.
enum class RowStorage : std::uint8_t { kFp32, kBf16 };

// For Store::declare_any_id_table.
struct AnyIdOptions {
  // A row starts uniform within this distance of zero, by the seed, the table's name and the id alone.
  float bound = 0;
  // An id gets its row once this many slices have pushed it. Above 1, it reads as zeros until then, and those
  // pushes are only counted.
  std::int64_t min_count = 1;
  // Above 0, these drop the rows that were pushed longest ago, and of equals the lowest ids. The counts of
  // ids without a row have the same limits. An id that comes back starts afresh. A step that pushes nothing
  // to the table, as while it is frozen, does not count.
  std::int64_t max_rows = 0;
  std::int64_t max_idle_steps = 0;
};

// For Store::steps. All ranks must give the same.
struct LoopOptions {
  // The parts of each step. The result depends on this number, and not on the number of ranks. With 0, it is
  // that of the steps before, or else the number of ranks that the run began with.
  std::int64_t slices = 0;
  // For checkpoints, at one path on every host. Without it, nothing is saved or resumed.
  std::filesystem::path folder{};
  std::int64_t checkpoint_steps = 0;  // Above 0, a checkpoint after every multiple of this.
  double checkpoint_seconds = 300;    // And one whenever the last is this old.
  bool from_here = false;             // The count is of this loop's steps, and not of all.
  DataFacts data{};
  // The loop begins with a checkpoint, so that a lost server needs no rank to start again.
  bool saves_first = false;
  // Each rank gets the same slices of every step, even if it is slow. So it can load them ahead.
  bool keeps_slices = false;
};

// Values, row after row. A vector, array or span of floats converts to this. It is not nested in
// Store, where std::optional would examine it before its fields have their defaults, which Clang cannot bear.
template <class Float>
struct StoreMemory {
  Float* data = nullptr;
  std::size_t size = 0;
  std::optional<int> gpu;  // If they are in that GPU's memory. See Store::set_stream.

  StoreMemory() = default;
  StoreMemory(Float* first, std::size_t count, std::optional<int> on_gpu = {})
      : data(first), size(count), gpu(on_gpu) {}
  StoreMemory(std::nullptr_t, std::size_t, std::optional<int> = {}) = delete;  // As {0, 2} would be.
  template <class Range, class = std::enable_if_t<std::is_constructible_v<std::span<Float>, Range&&>>>
  StoreMemory(Range&& range)  // NOLINT(google-explicit-constructor): as a span's.
      : data(std::data(range)), size(std::size(range)) {}
};

// One rank's way to the parameters. Under `congru run` they are on the job's servers, and a process may make
// one Store. In a program that is started by itself, they are in its own process.
//
// First declare every parameter. The first other call with sound arguments ends the declarations, and waits
// for all ranks to have declared the same. Then, for each slice that `steps` gives: pull, push any number of
// gradients, and call `step`. Without `steps`, each rank is one slice of every step, and a lost task ends the
// run.
//
// Any thread may make any call at any time, but for moving and destroying. Calls take effect one after the
// other, in the order in which they are made. An `_async` one checks its arguments and returns; the memory
// that they point to must stay as it is until the call is done. Any number of pulls may be on their way at
// once, also during pushes. Failures are StoreError and PeerLost.
class Store {
  class State;

 public:
  using Values = StoreMemory<const float>;
  using Buffer = StoreMemory<float>;
  // They may be unsorted or repeated, and there may be none.
  using Rows = std::span<const std::int64_t>;

  struct Gradient {
    Values values;
    std::optional<Rows> rows = std::nullopt;  // Without them, it is of the whole parameter.
  };

  // One entry of `push_and_step`.
  struct NamedGradient {
    std::string_view name;
    Gradient gradient;
  };

  // One entry of `prefetch_all`.
  struct Hint {
    std::string_view name;
    Rows rows;
    bool known_only = false;  // As the pull will have it.
  };

  // One entry of `pull_all`.
  struct Wanted {
    std::string_view name;
    std::optional<Rows> rows;  // Without them, the whole parameter.
    Buffer out;
    // In a table for any id, an id without a row then reads as zeros, as evaluation wants.
    bool known_only = false;
    // 1 or 2 gives that kind of the rule's state, in the weights' shape. kRowWiseAdagrad's is in column 0.
    int state = 0;
  };

  // An `_async` call. If it goes before the call is done, it waits, and drops any error.
  class [[nodiscard]] Pending {
   public:
    Pending() = default;
    explicit Pending(std::future<void> call) : call_(std::move(call)) {}
    Pending(Pending&& other) noexcept = default;
    Pending& operator=(Pending other) noexcept {
      std::swap(call_, other.call_);
      return *this;
    }
    ~Pending() {
      if (call_.valid()) call_.wait();
    }

    bool ready() const {
      return !call_.valid() || call_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    }
    // Throws what the call has thrown.
    void wait() {
      if (call_.valid()) call_.get();
    }

   private:
    std::future<void> call_;
  };

  // One slice of one step. Both count from 0.
  struct Work {
    std::int64_t step = 0;
    std::int64_t slice = 0;
  };

  // What `evaluate` gives every rank.
  struct Result {
    std::string value;
    Figures figures{};
  };

  // What `steps` returns, for a range-based `for`. It must not outlive its Store. If a rank leaves it early,
  // the others compute that rank's slices, and the rank's next call waits until they are done or have left
  // too.
  class [[nodiscard]] Loop {
   public:
    class Iterator {
     public:
      using value_type = Work;
      using difference_type = std::ptrdiff_t;

      explicit Iterator(Loop& loop) : loop_(&loop) { ++*this; }
      Work operator*() const { return work_.value(); }
      Iterator& operator++() {
        work_ = loop_->next();
        return *this;
      }
      void operator++(int) { ++*this; }
      bool operator==(std::default_sentinel_t /*end*/) const { return !work_; }

     private:
      Loop* loop_;
      std::optional<Work> work_;
    };

    Loop(Loop&& other) noexcept
        : state_(std::exchange(other.state_, nullptr)),
          first_step_(other.first_step_),
          slices_(other.slices_),
          exceptions_at_start_(other.exceptions_at_start_) {}
    ~Loop();

    // The steps that came before it.
    std::int64_t first_step() const { return first_step_; }
    std::int64_t slices() const { return slices_; }
    // The first slice, and the number, of those that this rank has in the present step. It will probably get
    // the same in the next.
    std::pair<std::int64_t, std::int64_t> own_slices() const { return own_slices_; }
    // Waits for this rank's next slice. Nothing once every step is applied, and saved.
    std::optional<Work> next();
    // Leaves the loop, but the others hear of it only at this rank's next call. For a caller that cannot tell
    // yet whether its program is about to fail.
    void leave_later();
    Iterator begin() { return Iterator(*this); }
    std::default_sentinel_t end() const { return {}; }

   private:
    friend class Store;
    Loop(State* state, std::int64_t first_step, std::int64_t slices);

    State* state_;
    std::int64_t first_step_;
    std::int64_t slices_;
    std::pair<std::int64_t, std::int64_t> own_slices_;
    int exceptions_at_start_;
  };

  // By default, zeros.
  struct Initial {
    // Uniform within this distance of zero, unless rank 0 gives values.
    float bound = 0;
    // They are copied at once. Those of other ranks are ignored.
    std::optional<Values> values = std::nullopt;
    // Without values, this row of a table starts as zeros.
    std::optional<std::int64_t> padding_row = std::nullopt;
    // Then a table takes no save of fewer rows.
    bool has_fixed_shape = false;
  };

  explicit Store(const StoreOptions& options = {});
  Store(Store&& other) noexcept;
  Store& operator=(Store&& other) noexcept;
  // Waits until this rank's steps are applied, and drops any later pushes with a warning. The others then go
  // on without it. If an exception destroys it, the rank has failed, and the run ends; within a loop, it is
  // started again. If its last steps or its last checkpoint fail, it prints why, and the exit status is 1.
  ~Store();
  // As the destructor, but a failure is thrown and not printed. Every later call is a StoreError.
  void close();
  // Ends the whole run with this reason, for a fault that starting the rank again would not mend. Then it
  // closes.
  void fail(std::string_view reason);

  int rank() const;
  int workers() const;
  // See StoreOptions::follows_seed. It ends the declarations.
  std::uint32_t seed();
  // The GPUs that the plan gives this rank. Its process sees no others, so their ordinals start at 0.
  std::vector<int> gpus() const;
  // Names a cudaStream_t of that GPU. At first it is the default stream, which null names. Each later call
  // reads or writes the GPU's memory only after the work that was queued there before the call. An `_async`
  // one may also wait for later work. Until it is done, the stream must not be destroyed or captured.
  // No call changes the calling thread's current GPU.
  void set_stream(int gpu, void* stream);

  // A dense parameter travels and is updated whole. Of a table, only the rows that are asked for or pushed
  // do. Either can be pulled and pushed in both ways.
  void declare_dense(std::string_view name, std::int64_t rows, std::int64_t columns, const Initial& initial);
  void declare_table(std::string_view name, std::int64_t rows, std::int64_t columns, const Initial& initial);
  void declare_dense(std::string_view name, std::int64_t rows, std::int64_t columns = 1);
  void declare_table(std::string_view name, std::int64_t rows, std::int64_t columns);
  // A table in which any 64-bit number is an id, and no two share a row. A pull makes no row.
  void declare_any_id_table(std::string_view name, std::int64_t columns, const AnyIdOptions& options = {});
  // Part of the declarations: a declared parameter goes by this rule, and not by the store's. Its rate
  // follows `set_rate` in proportion. A plain sum is divided as the gradients are, but is not clipped or
  // counted in the norm.
  void set_rule(std::string_view name, const ParameterRule& rule);
  // Likewise: with kBf16, the servers keep, send and save a table's weights in bfloat16. Updates are computed
  // in float32 and rounded at random, by the seed, the name, the id and the step. Other values go to the
  // nearest.
  void set_storage(std::string_view name, RowStorage storage);
  // Part of the declarations too: the shape, the type and any other names that the program knows it by, which
  // its saves record.
  void set_form(std::string_view name, const std::vector<std::int64_t>& shape, std::string_view type,
                const std::vector<std::string>& aliases = {});
  // How a table's rows start, in place of its bound. Among the declarations, rank 0's counts. Later, every
  // rank calls this as it would `barrier`, and the rows that there are start anew, but keep their optimizer
  // state.
  void draw_rows(std::string_view name, const RowDistribution& distribution);

  // Every rank calls this. It gives the slices that this rank is to compute, until the store has done `count`
  // steps in all, which must be more than it has done here. If the folder has a checkpoint, it resumes from
  // there.
  //
  //   for (const auto [step, slice] : store.steps(1000, {.slices = 8, .folder = "checkpoints"})) {
  //     ...  // Pull, push, and call `step`.
  //   }
  //
  // The same two numbers must give the same data, on any rank: after a failure, a pair is given again.
  Loop steps(std::int64_t count, const LoopOptions& options = {}, const Place& place = {});
  // After a resume, and in a rank that was lost and started again, the program runs from its start. This is
  // true while the weights are later than they were at this place. There, loops are empty; `step`, `save`,
  // `load` and `assign` do nothing; and pulls see the later values. So decide by `once` and `evaluate`.
  bool catching_up();
  // Every rank calls these two outside a loop, and gets the same value, of up to 64 MiB. So does a rank that
  // catches up, without running anything. If a function throws, the other ranks get a StoreError.
  //
  // The function runs on rank 0.
  std::string once(const std::function<std::string()>& function, const Place& place = {});
  // `part` runs on every rank, and then `reduce` on rank 0, with the parts in the order of the ranks.
  std::string evaluate(const std::function<std::string()>& part,
                       const std::function<Result(std::vector<std::string>)>& reduce,
                       const DataFacts& data = {}, const Place& place = {});
  // Text in which a program keeps its own rates and the like. Saves hold it. After `load` it is the save's,
  // and in a loop it is what rank 0 had when the run first began that loop. Unless it `is_own`: a resumed run
  // then takes it for a change by the user.
  void set_settings(std::string_view text, bool is_own);
  std::string settings();

  // A pull sees all of this rank's steps; without staleness, those of all ranks. In a loop, it sees the steps
  // before this slice's, and after the slice's `step` whichever are applied by then. Rows come in the order
  // asked.
  void pull(std::string_view name, Buffer out);
  void pull(std::string_view name, Rows rows, Buffer out);
  Pending pull_async(std::string_view name, Buffer out);
  Pending pull_async(std::string_view name, Rows rows, Buffer out);
  // The rows of several tables come in one round trip. An id that is repeated travels once, as in any pull.
  void pull_all(const std::vector<Wanted>& wanted);
  // Says that this rank's next slice will pull these rows of a table, or some of them. They travel while the
  // present slice is computed, and then only those that its step has changed. So give it after the present
  // slice's pulls. It changes no result: a wrong hint costs only time. With staleness it does nothing.
  void prefetch(std::string_view name, Rows rows) { prefetch_all({{name, rows}}); }
  void prefetch_all(const std::vector<Hint>& hints);
  // Of a table for any id, as a pull would see it. The ids ascend.
  std::int64_t row_count(std::string_view name);
  std::vector<std::int64_t> ids(std::string_view name);

  // Adds to this rank's gradient for the step. Under `kAssign`, a dense parameter takes only whole ones.
  void push(std::string_view name, Values whole);
  void push(std::string_view name, Rows rows, Values values);
  void push_all(std::string_view name, const std::vector<Gradient>& gradients);
  Pending push_async(std::string_view name, Values whole);
  Pending push_async(std::string_view name, Rows rows, Values values);
  Pending push_all_async(std::string_view name, const std::vector<Gradient>& gradients);

  // Begins to send what you expect to push for a dense parameter in this slice, while you go on computing. If
  // its pushes add up to just these values, `step` need not send them. It pushes nothing, and changes no
  // result.
  // It returns false if it has no use now, as when this rank has several slices, or has often pushed
  // otherwise.
  bool send_ahead(std::string_view name, Values whole);

  // A temporary would be gone too soon.
  Pending pull_async(std::string_view, std::vector<std::int64_t>&&, Buffer) = delete;
  Pending push_async(std::string_view, std::vector<float>&&) = delete;
  Pending push_async(std::string_view, Rows, std::vector<float>&&) = delete;
  Pending push_async(std::string_view, std::vector<std::int64_t>&&, Values) = delete;

  // Sends what was pushed. It waits for the step before to be applied, but not for this one. If the ranks
  // give counts, such as of their examples, the sum is divided by the total. A dense parameter or a table's
  // row that no rank has pushed stays as it is, with its optimizer state.
  void step(std::int64_t count = 0);
  Pending step_async(std::int64_t count = 0);
  // As `step`, but the update is from the weighted mean of the slices' pushes. A weight of 0 drops them.
  void step_weighted(double weight);
  // As `push` for each and then `step_weighted`, with one copy less.
  void push_and_step(const std::vector<NamedGradient>& gradients, double weight);
  // For this rank's next `step`. What is shown is the mean over the slices, weighted as their gradients are.
  void log(Figures figures);
  // For the whole store, from this rank's next `step` on. If several set it for one step, the lowest slice
  // wins. In a loop, call it before the slice's `step`.
  void set_rate(double rate);
  // From this rank's next `step` on, these parameters have these settings, whatever `set_rate` says. Each
  // keeps its kind of rule. If the slices of a step differ, the lowest wins. Saves do not hold the groups.
  void set_groups(const std::vector<RuleGroup>& groups);
  // Replaces values, or with `state` the rule's, just before the update of this slice's step. Outside a loop,
  // a call that every rank makes does that too, if it comes first. If slices differ, the lowest wins. Until
  // then, pulls do not see it. In a table for any id, it makes no row.
  void edit(std::string_view name, std::optional<Rows> rows, Values values, int state = 0);
  // For each of them, the updates in which it has had a gradient. Adam's bias correction goes by that.
  std::vector<std::int64_t> updates(const std::vector<std::string>& names);
  // Those of them that any step of this run has updated or edited. A rank need not pull the others again.
  std::vector<std::string> changed(const std::vector<std::string>& names);
  // Every rank calls this, as it would `barrier`.
  void set_updates(const std::vector<std::pair<std::string, std::int64_t>>& updates);
  // At this place in the program: with those of a loaded save and, without staleness, those that this rank
  // skipped. In a loop, those before this rank's slice.
  std::int64_t steps_done();

  // Waits for every rank that has not ended. Meanwhile this one skips the others' steps, so a rank that
  // runs out of data early can simply come here.
  void barrier(const Place& place = {});
  // Saves the values, the optimizer's state, the rate and the step, as of this rank's last step, in place of
  // the folder's earlier save, unless another program is training there. One rank's call is enough. All
  // servers must have the folder at one path. In a loop, it saves whichever steps are applied by then.
  void save(const std::filesystem::path& folder);
  // Every rank calls this, as it would `barrier`. Any number of ranks and servers may load a save. Pushes
  // since the last step are dropped. The store may have more parameters than the save, and its tables more
  // rows. Those keep their values, and have no optimizer state; but such a table for any id is emptied.
  // Unless `strict`, any parameter may differ: one of another shape is not loaded, and one of another rule
  // gets no optimizer state.
  NotLoaded load(const std::filesystem::path& folder, bool strict = true, const Place& place = {});
  // Every rank calls these, as it would `barrier`, and rank 0's values replace the parameter's. The
  // optimizer's state stays. The second is for a table for any id, which then has just these rows. Its ids
  // ascend.
  void assign(std::string_view name, Values whole, const Place& place = {});
  void assign(std::string_view name, Rows rows, Values values, const Place& place = {});

 private:
  std::string find_value(bool is_once, const std::function<std::string()>& part,
                         const std::function<Result(std::vector<std::string>)>& reduce, const DataFacts& data,
                         const Place& place);

  std::unique_ptr<State> state_;
};

}  // namespace congru
