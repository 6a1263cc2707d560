#include "library/congru/store.h"

#include "base/error.h"
#include "library/call_queue.h"
#include "library/gpu_copies.h"
#include "library/store_arguments.h"

namespace congru {
namespace {

// As every host must name it.
std::string absolute_folder(const std::filesystem::path& folder) {
  require(!folder.empty(), "the folder's name is empty");
  return (std::filesystem::absolute(folder) / "").lexically_normal().parent_path();
}

}  // namespace

class Store::State {
 public:
  explicit State(const StoreOptions& options)
      : declarations_(options), connection_(open_connection()), queue_([this] { attend(); }) {}
  State(const State&) = delete;
  ~State() {
    if (std::uncaught_exceptions() > exceptions_at_start_) {
      queue_.add(std::packaged_task<void()>([this] {
        connection_->network().send(kScheduler, Failed{"an exception has destroyed its Store"});
      }));
      return;
    }
    declarations_.close();
    queue_.add(std::packaged_task<void()>([this] { finish(); }));
  }

  const StoreConnection& connection() const { return *connection_; }

  void declare(std::string_view name, const Shape& shape, Storage storage, const Initial& initial) {
    const ParameterSpec spec{std::string(name), shape, storage, initial.bound};
    declarations_.add(spec, [&]() -> std::shared_ptr<const std::vector<float>> {
      if (connection_->rank != 0 || !initial.values) return nullptr;
      require(static_cast<Index>(initial.values->size) == spec.size(),
              "\"{}\" is {} x {}, but {} starting values were given", name, spec.rows(), spec.cols(),
              initial.values->size);
      check(*initial.values);
      const auto copy = std::make_shared<std::vector<float>>();
      if (initial.values->gpu) {
        read_from_gpu(*initial.values, *copy);
      } else {
        copy->assign(initial.values->data, initial.values->data + spec.size());
      }
      return copy;
    });
  }

  void set_stream(int gpu, void* stream) {
    constexpr std::uintptr_t kCudaStreamPerThread = 2;
    require(
        reinterpret_cast<std::uintptr_t>(stream) != kCudaStreamPerThread,
        "the store's own thread cannot wait for cudaStreamPerThread; name a stream from cudaStreamCreate");
    gpus_.check(gpu);
    queue_.add(std::packaged_task<void()>([=, this] { gpus_.set_stream(gpu, stream); }));
  }

  std::future<void> pull(std::string_view name, const std::optional<Rows>& rows, Buffer out) {
    check(out);
    return enqueue([=, this, &spec = declarations_.checked(name, rows, out.size)](StoreClient& client) {
      gpus_.write(out, room_, [&](float* values) { client.pull(declarations_.id_of(spec), rows, values); });
    });
  }

  std::future<void> push(std::string_view name, const std::vector<Gradient>& gradients) {
    const ParameterSpec& spec = declarations_.checked(name, Rows{}, 0);
    for (const auto& [values, rows] : gradients) {
      check(values);
      declarations_.checked(name, rows, values.size);
      require(
          !rows || rows->empty() || spec.by_rows() || declarations_.rule() != OptimizerKind::kAssign,
          "\"{}\" is dense, so kAssign would zero its other rows; push it whole, or declare it as a table",
          name);
    }
    return enqueue([=, this, &spec](StoreClient& client) {
      for (const auto& [values, rows] : gradients)
        client.add(declarations_.id_of(spec), rows, gpus_.on_host(values, room_));
    });
  }

  // The declarations close here, so only a call that has passed all its checks closes them.
  template <class Work>
  std::future<void> enqueue(Work work, bool for_loop = false) {
    declarations_.close();
    return queue_.add(std::packaged_task<void()>(
        [this, work, for_loop] { translating_errors([&] { work(client(for_loop)); }); }));
  }

  // It neither waits nor throws.
  void abandon_loop(bool tell_now) {
    queue_.add(std::packaged_task<void()>([this, tell_now] {
      if (client_ && !lost_) client_->abandon_loop(tell_now);
    }));
  }

 private:
  StoreClient& client(bool for_loop = false) {
    if (client_) return *client_;
    Declare declare = declarations_.message();
    declare.for_loop = for_loop;
    return client_.emplace(*connection_, declare, declarations_.take_values());
  }

  void read_from_gpu(Values values, std::vector<float>& copy) {
    try {
      queue_.add(std::packaged_task<void()>([&] { gpus_.on_host(values, copy); })).get();
    } catch (const Error& error) {
      throw StoreError(error.what());
    }
  }

  // A destructor cannot throw, so what the program has not been told is printed.
  void finish() {
    if (loss_thrown_) return;
    try {
      translating_errors([&] {
        // Even a rank without any data has to tell the others what it declares.
        if (!declarations_.empty() || client_) client().await_own_steps();
      });
    } catch (const std::runtime_error& error) {
      fmt::print(stderr, "error: {}\n", error.what());
    }
    if (lost_) return;
    if (client_ && client_->has_unsent_pushes())
      fmt::print(stderr, "warning: the Store ends with pushes that no step() has sent, and drops them\n");
    say_finished(*connection_);
  }

  template <class Float>
  void check(StoreMemory<Float> memory) {
    require(memory.data != nullptr || memory.size == 0, "{} floats were given at a null pointer",
            memory.size);
    gpus_.check(memory.gpu);
  }

  template <class Work>
  void translating_errors(const Work& work) {
    loss_thrown_ = lost_.has_value();
    if (lost_) throw PeerLost(*lost_);
    try {
      work();
    } catch (const UsageError& error) {
      throw StoreError(error.what());
    } catch (const std::exception& error) {
      loss_thrown_ = true;
      connection_->set_saves_on_signal(false);
      throw PeerLost(lost_.emplace(error.what()));
    }
  }

  // Keeps the links' queues short, and tells the scheduler that this rank is not stuck.
  void attend() {
    try {
      if (client_ && !lost_) client_->take_messages();
      while (!client_ && !lost_ && next_message(*connection_, {})) {
      }
    } catch (const std::exception& error) {
      lost_ = error.what();
      connection_->set_saves_on_signal(false);
    }
  }

  int exceptions_at_start_ = std::uncaught_exceptions();
  Declarations declarations_;
  GpuCopies gpus_;
  // For the queue's thread only.
  std::unique_ptr<StoreConnection> connection_;
  std::optional<StoreClient> client_;
  std::optional<std::string> lost_;
  bool loss_thrown_ = false;
  std::vector<float> room_;
  CallQueue queue_;
};

Store::Store(const StoreOptions& options) {
  try {
    state_ = std::make_unique<State>(options);
  } catch (const Error& error) {
    throw StoreError(error.what());
  }
}

Store::Store(Store&& other) noexcept = default;
Store& Store::operator=(Store&& other) noexcept = default;
Store::~Store() = default;

int Store::rank() const { return static_cast<int>(state_->connection().rank); }
int Store::workers() const { return static_cast<int>(state_->connection().setup.workers); }
std::vector<int> Store::gpus() const {
  return {state_->connection().setup.gpus.begin(), state_->connection().setup.gpus.end()};
}

void Store::set_stream(int gpu, void* stream) { state_->set_stream(gpu, stream); }

void Store::declare_dense(std::string_view name, std::int64_t rows, std::int64_t columns,
                          const Initial& initial) {
  state_->declare(name, {rows, columns}, Storage::kDense, initial);
}
void Store::declare_table(std::string_view name, std::int64_t rows, std::int64_t columns,
                          const Initial& initial) {
  state_->declare(name, {rows, columns}, Storage::kRows, initial);
}
void Store::declare_dense(std::string_view name, std::int64_t rows, std::int64_t columns) {
  declare_dense(name, rows, columns, {});
}
void Store::declare_table(std::string_view name, std::int64_t rows, std::int64_t columns) {
  declare_table(name, rows, columns, {});
}

void Store::pull(std::string_view name, Buffer out) { pull_async(name, out).wait(); }
void Store::pull(std::string_view name, Rows rows, Buffer out) { pull_async(name, rows, out).wait(); }
Store::Pending Store::pull_async(std::string_view name, Buffer out) {
  return Pending(state_->pull(name, std::nullopt, out));
}
Store::Pending Store::pull_async(std::string_view name, Rows rows, Buffer out) {
  return Pending(state_->pull(name, rows, out));
}

void Store::push(std::string_view name, Values whole) { push_async(name, whole).wait(); }
void Store::push(std::string_view name, Rows rows, Values values) { push_async(name, rows, values).wait(); }
void Store::push_all(std::string_view name, const std::vector<Gradient>& gradients) {
  push_all_async(name, gradients).wait();
}
Store::Pending Store::push_async(std::string_view name, Values whole) {
  return Pending(state_->push(name, {{whole, std::nullopt}}));
}
Store::Pending Store::push_async(std::string_view name, Rows rows, Values values) {
  return Pending(state_->push(name, {{values, rows}}));
}
Store::Pending Store::push_all_async(std::string_view name, const std::vector<Gradient>& gradients) {
  return Pending(state_->push(name, gradients));
}

void Store::step(std::int64_t count) { step_async(count).wait(); }
Store::Pending Store::step_async(std::int64_t count) {
  require(count >= 0 && count <= Index{1} << 48, "a step's count is {}, but must be from 0 to 2^48", count);
  return Pending(state_->enqueue([count](StoreClient& client) { client.step(count); }));
}

void Store::set_rate(double rate) {
  check_rate(rate);
  state_->enqueue([rate](StoreClient& client) { client.set_rate(rate); }).get();
}

std::int64_t Store::steps_done() {
  std::int64_t steps = 0;
  state_->enqueue([&](StoreClient& client) { steps = client.steps_done(); }).get();
  return steps;
}

bool Store::catching_up() {
  bool behind = false;
  state_->enqueue([&](StoreClient& client) { behind = client.catching_up(); }).get();
  return behind;
}

void Store::barrier() {
  state_->enqueue([](StoreClient& client) { client.barrier(); }).get();
}

void Store::save(const std::filesystem::path& folder) {
  state_->enqueue([path = absolute_folder(folder)](StoreClient& client) { client.save(path); }).get();
}

void Store::load(const std::filesystem::path& folder) {
  state_->enqueue([path = absolute_folder(folder)](StoreClient& client) { client.load(path); }).get();
}

Store::Loop Store::steps(std::int64_t count, const LoopOptions& options) {
  const LoopSpec spec = checked_loop(count, options);
  const std::string folder = options.folder.empty() ? "" : absolute_folder(options.folder);
  Index slices = 0;
  state_->enqueue([&](StoreClient& client) { slices = client.enter_loop(spec, folder); }, true).get();
  return {state_.get(), slices};
}

Store::Loop::Loop(State* state, std::int64_t slices)
    : state_(state), slices_(slices), exceptions_at_start_(std::uncaught_exceptions()) {}

// An exception may go on to end the rank. Then the loop must not look as if the rank had chosen to leave it.
Store::Loop::~Loop() {
  if (state_ != nullptr) state_->abandon_loop(std::uncaught_exceptions() <= exceptions_at_start_);
}

std::optional<Store::Work> Store::Loop::next() {
  std::optional<Slice> slice;
  if (state_ != nullptr) state_->enqueue([&](StoreClient& client) { slice = client.next_slice(); }).get();
  if (slice) return Work{slice->step - 1, slice->index};
  state_ = nullptr;
  return std::nullopt;
}

}  // namespace congru
