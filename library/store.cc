#include "library/congru/store.h"

#include "base/error.h"
#include "library/call_queue.h"
#include "library/gpu_copies.h"
#include "library/store_arguments.h"

namespace congru {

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
    return enqueue([=, this, id = declarations_.checked(name, rows, out.size)](StoreClient& client) {
      gpus_.write(out, room_, [&](float* values) { client.pull(id, rows, values); });
    });
  }

  std::future<void> push(std::string_view name, const std::vector<Gradient>& gradients) {
    const ParameterId id = declarations_.checked(name, Rows{}, 0);
    for (const auto& [values, rows] : gradients) {
      check(values);
      declarations_.checked(name, rows, values.size);
      const Declare& declared = declarations_.message();
      require(
          !rows || rows->empty() || declared.model_info.parameters[id].by_rows() ||
              declared.train.optimizer.kind != OptimizerKind::kAssign,
          "\"{}\" is dense, so kAssign would zero its other rows; push it whole, or declare it as a table",
          name);
    }
    return enqueue([=, this](StoreClient& client) {
      for (const auto& [values, rows] : gradients) client.add(id, rows, gpus_.on_host(values, room_));
    });
  }

  void call(Call::Kind kind, const std::filesystem::path& folder = ".") {
    require(!folder.empty(), "the folder's name is empty");
    const Call asked{kind, (std::filesystem::absolute(folder) / "").lexically_normal().parent_path()};
    enqueue([&](StoreClient& client) { client.call(asked); }).get();
  }

  template <class Work>
  std::future<void> enqueue(Work work) {
    declarations_.close();
    return queue_.add(
        std::packaged_task<void()>([this, work] { translating_errors([&] { work(client()); }); }));
  }

 private:
  StoreClient& client() {
    if (!client_) client_.emplace(*connection_, declarations_.message(), declarations_.take_values());
    return *client_;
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
        if (!declarations_.empty()) client().await_own_steps();
      });
    } catch (const std::runtime_error& error) {
      fmt::print(stderr, "error: {}\n", error.what());
    }
    if (lost_) return;
    if (client_ && client_->has_unsent_pushes())
      fmt::print(stderr, "warning: the Store ends with pushes that no step() has sent, and drops them\n");
    ask_scheduler(*connection_, {Call::kFinish});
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
      throw PeerLost(lost_.emplace(error.what()));
    }
  }

  // Keeps the links' queues short, and tells the scheduler that this rank is not stuck.
  void attend() {
    try {
      while (!lost_ && next_message(*connection_, {})) {
      }
    } catch (const std::exception& error) {
      lost_ = error.what();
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

void Store::barrier() { state_->call(Call::kBarrier); }
void Store::save(const std::filesystem::path& folder) { state_->call(Call::kSave, folder); }
void Store::load(const std::filesystem::path& folder) { state_->call(Call::kLoad, folder); }

}  // namespace congru
