#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <future>
#include <iterator>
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

// The run is over: a rank, a server or the scheduler has failed, or was silent for cluster.timeout_seconds.
// Every later call throws this again.
class PeerLost : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// All ranks must give the same.
struct StoreOptions {
  // What a step does with the sum of all pushes. The optimizers are PyTorch's, and Adam is AdamW. `kAdd` adds
  // the sum to the values, and `kAssign` puts it in their place.
  enum class Rule { kSgd, kAdam, kAdagrad, kAdadelta, kAdd, kAssign };

  Rule rule = Rule::kSgd;
  double rate = 0.01;
  double momentum = 0;  // For SGD.
  double weight_decay = 0;
  double clip = 0;  // Above 0, the limit on the norm of a step's whole gradient.
  // Above 0, each rank's step is applied on its own, and a rank may be this many steps ahead of the slowest.
  int staleness = 0;
  std::uint32_t seed = 1;  // For uniform starting values.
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
// First declare every parameter. The first other call waits for all ranks to have declared the same. Then,
// for each step: pull, push any number of gradients, and call `step`.
//
// Any thread may make any call at any time, but for moving and destroying. Calls take effect one after the
// other, in the order in which they are made. An `_async` one checks its arguments and returns; the memory
// that they point to must stay as it is until the call is done. Failures are StoreError and PeerLost.
class Store {
 public:
  using Values = StoreMemory<const float>;
  using Buffer = StoreMemory<float>;
  // They may be unsorted or repeated, and there may be none.
  using Rows = std::span<const std::int64_t>;

  struct Gradient {
    Values values;
    std::optional<Rows> rows = std::nullopt;  // Without them, it is of the whole parameter.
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

  // By default, zeros.
  struct Initial {
    // Uniform within this distance of zero, unless rank 0 gives values.
    float bound = 0;
    // They are copied at once. Those of other ranks are ignored.
    std::optional<Values> values = std::nullopt;
  };

  explicit Store(const StoreOptions& options = {});
  Store(Store&& other) noexcept;
  Store& operator=(Store&& other) noexcept;
  // Waits until this rank's steps are applied, and drops any later pushes with a warning. The others then go
  // on without it. If an exception destroys it, the rank has failed, and the run ends.
  ~Store();

  int rank() const;
  int workers() const;
  // The ordinals of the GPUs that the plan gives this rank.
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

  // A pull sees all of this rank's steps; without staleness, those of all ranks. Rows come in the order
  // asked.
  void pull(std::string_view name, Buffer out);
  void pull(std::string_view name, Rows rows, Buffer out);
  Pending pull_async(std::string_view name, Buffer out);
  Pending pull_async(std::string_view name, Rows rows, Buffer out);

  // Adds to this rank's gradient for the step. Under `kAssign`, a dense parameter takes only whole ones.
  void push(std::string_view name, Values whole);
  void push(std::string_view name, Rows rows, Values values);
  void push_all(std::string_view name, const std::vector<Gradient>& gradients);
  Pending push_async(std::string_view name, Values whole);
  Pending push_async(std::string_view name, Rows rows, Values values);
  Pending push_all_async(std::string_view name, const std::vector<Gradient>& gradients);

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
  // For the whole store, from this rank's next `step` on. If several set it for one step, the lowest rank
  // wins.
  void set_rate(double rate);
  // With those of a loaded save and, without staleness, those that this rank sat out.
  std::int64_t steps_done();

  // Waits for every rank that has not ended. Meanwhile this one sits out the others' steps, so a rank that
  // runs out of data early can simply come here.
  void barrier();
  // Saves the values, the optimizer's state, the rate and the step, as of this rank's last step, in place of
  // the folder's earlier save. One rank's call is enough. All servers must have the folder at one path.
  void save(const std::filesystem::path& folder);
  // Every rank calls this, as it would `barrier`. Any number of ranks and servers may load a save. Pushes
  // since the last step are dropped.
  void load(const std::filesystem::path& folder);

 private:
  class State;

  std::unique_ptr<State> state_;
};

}  // namespace congru
