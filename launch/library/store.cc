#include "launch/library/congru/store.h"

#include "launch/library/call_queue.h"
#include "launch/library/gpu_copies.h"
#include "launch/library/store_arguments.h"
#include "ops/error.h"

namespace congru {

class Store::State {
 public:
  explicit State(const StoreOptions& options)
      : declarations_(options), post_(open_post()), queue_([this] { attend(); }) {}
  State(const State&) = delete;
  ~State() {
    // A rank without any data has still to tell the others what it declares.
    if (!declarations_.empty() && std::uncaught_exceptions() == 0) enqueue([](StoreClient& /*client*/) {});
    queue_.add(std::packaged_task<void()>([this] {
      if (!lost_) ask_scheduler(*post_, {Call::kFinish});
    }));
  }

  const Post& post() const { return *post_; }

  void declare(std::string_view name, const Shape& shape, Storage storage, const Initial& initial) {
    const ParameterSpec spec{std::string(name), shape, storage, initial.bound};
    declarations_.add(spec, [&]() -> std::shared_ptr<const std::vector<float>> {
      if (post_->rank != 0 || initial.values.size == 0) return nullptr;
      require(static_cast<Index>(initial.values.size) == spec.size(),
              "\"{}\" is {} x {}, but {} starting values were given", name, spec.rows(), spec.cols(),
              initial.values.size);
      gpus_.check(initial.values.gpu);
      const auto copy = std::make_shared<std::vector<float>>();
      const float* values = gpus_.on_host(initial.values, *copy);
      if (copy->empty()) copy->assign(values, values + spec.size());
      return copy;
    });
  }

  std::future<void> pull(std::string_view name, const std::optional<Rows>& rows, Buffer out) {
    gpus_.check(out.gpu);
    return enqueue([=, this, id = declarations_.checked(name, rows, out.size)](StoreClient& client) {
      gpus_.write(out, room_, [&](float* values) { client.pull(id, rows, values); });
    });
  }

  std::future<void> push(std::string_view name, const std::vector<Gradient>& gradients) {
    ParameterId id = declarations_.checked(name, Rows{}, 0);
    for (const auto& [values, rows] : gradients) {
      gpus_.check(values.gpu);
      id = declarations_.checked(name, rows, values.size);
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
    return queue_.add(std::packaged_task<void()>([this, work] {
      translating_errors([&] {
        if (!client_) client_.emplace(*post_, declarations_.message(), declarations_.take_values());
        work(*client_);
      });
    }));
  }

 private:
  template <class Work>
  void translating_errors(const Work& work) {
    if (lost_) throw PeerLost(*lost_);
    try {
      work();
    } catch (const UsageError& error) {
      throw StoreError(error.what());
    } catch (const std::exception& error) {
      throw PeerLost(lost_.emplace(error.what()));
    }
  }

  // Keeps the links' queues short, and tells the scheduler that this rank is not stuck.
  void attend() {
    try {
      while (!lost_ && next_letter(*post_, {})) {
      }
    } catch (const std::exception& error) {
      lost_ = error.what();
    }
  }

  Declarations declarations_;
  GpuCopies gpus_;
  // For the queue's thread only.
  std::unique_ptr<Post> post_;
  std::optional<StoreClient> client_;
  std::optional<std::string> lost_;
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

int Store::rank() const { return static_cast<int>(state_->post().rank); }
int Store::workers() const { return static_cast<int>(state_->post().setup.workers); }
std::vector<int> Store::gpus() const {
  return {state_->post().setup.gpus.begin(), state_->post().setup.gpus.end()};
}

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

void Store::pull(std::string_view name, Buffer out) { pull_async(name, out).get(); }
void Store::pull(std::string_view name, Rows rows, Buffer out) { pull_async(name, rows, out).get(); }
std::future<void> Store::pull_async(std::string_view name, Buffer out) {
  return state_->pull(name, std::nullopt, out);
}
std::future<void> Store::pull_async(std::string_view name, Rows rows, Buffer out) {
  return state_->pull(name, rows, out);
}

void Store::push(std::string_view name, Values whole) { push_async(name, whole).get(); }
void Store::push(std::string_view name, Rows rows, Values values) { push_async(name, rows, values).get(); }
void Store::push_all(std::string_view name, const std::vector<Gradient>& gradients) {
  push_all_async(name, gradients).get();
}
std::future<void> Store::push_async(std::string_view name, Values whole) {
  return state_->push(name, {{whole, std::nullopt}});
}
std::future<void> Store::push_async(std::string_view name, Rows rows, Values values) {
  return state_->push(name, {{values, rows}});
}
std::future<void> Store::push_all_async(std::string_view name, const std::vector<Gradient>& gradients) {
  return state_->push(name, gradients);
}

void Store::step(std::int64_t count) { step_async(count).get(); }
std::future<void> Store::step_async(std::int64_t count) {
  require(count >= 0 && count <= Index{1} << 48, "a step's count is {}, but must be from 0 to 2^48", count);
  return state_->enqueue([count](StoreClient& client) { client.step(count); });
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
