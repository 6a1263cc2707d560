#pragma once

#include <atomic>

#include "base/error.h"
#include "base/process.h"
#include "library/call_queue.h"
#include "library/congru/store.h"
#include "library/gpu_copies.h"
#include "library/store_arguments.h"

namespace congru {

// Checks a Store's calls on the caller's thread, and runs them in order on a thread of its own.
class Store::State {
 public:
  explicit State(const StoreOptions& options)
      : on_wait_(options.on_wait),
        declarations_(options),
        connection_(open_connection()),
        queue_([this] { attend(); }) {}
  State(const State&) = delete;
  ~State() {
    if (closed_) return;
    if (std::uncaught_exceptions() > exceptions_at_start_) {
      queue_.add(std::packaged_task<void()>([this] {
        connection_->network().send(kScheduler,
                                    Failed{"its program threw an exception, which destroyed the Store"});
      }));
      return;
    }
    declarations_.close();
    // A destructor cannot throw, so what the program has not been told is printed.
    queue_.add(std::packaged_task<void()>([this] {
      try {
        finish();
      } catch (const std::runtime_error& error) {
        fmt::print(stderr, "error: {}\n", error.what());
        fail_at_exit();
      }
    }));
  }

  void close() {
    if (closed_.exchange(true)) return;
    declarations_.close();
    wait(queue_.add(std::packaged_task<void()>([this] { finish(); })));
  }

  void fail(const std::string& reason) {
    if (closed_.exchange(true)) return;
    wait(queue_.add(std::packaged_task<void()>([&] {
      if (lost_) return;
      connection_->network().send(kScheduler, Call{.kind = Call::kFail, .failure = reason});
      // The answer is the failure itself. Until it comes, an exit would look like a loss to recover from.
      try {
        while (!connection_->interrupted) next_message(*connection_, kWaitPeriod);
      } catch (const Error&) {
        connection_->set_saves_on_signal(false);
      }
    })));
  }

  void wait(std::future<void> call) {
    while (on_wait_ && call.wait_for(2 * kWaitPeriod) != std::future_status::ready) {
      try {
        on_wait_();
      } catch (...) {
        constexpr std::chrono::seconds kGrace{2};
        if (connection_->waits_for_others() && call.wait_for(kGrace) != std::future_status::ready)
          connection_->interrupted = true;
        call.wait();
        throw;
      }
    }
    call.get();
  }
  // Waits for it.
  template <class Work>
  void run(Work work) {
    wait(enqueue(std::move(work)));
  }
  template <class Work>
  void run_at(const std::string& where, const Work& work) {
    run([&](StoreClient& client) {
      client.set_place(where);
      work(client);
    });
  }

  // It does not throw, since the caller has an exception already.
  void give_up(std::string reason) {
    if (!closed_) enqueue([&](StoreClient& client) { client.give_up(std::move(reason)); }).wait();
  }

  const StoreConnection& connection() const { return *connection_; }

  void set_rule(std::string_view name, const ParameterRule& rule) { declarations_.set_rule(name, rule); }

  std::vector<ParameterId> ids_of(const std::vector<std::string>& names) {
    return declarations_.ids_of(names);
  }

  void draw_rows(std::string_view name, const Distribution& distribution) {
    if (declarations_.set_distribution(name, distribution)) return;
    run_at("", [order = Redraw{ids_of({std::string(name)}).front(), distribution}](StoreClient& client) {
      client.redraw(order);
    });
  }

  void set_groups(const std::vector<RuleGroup>& groups) {
    std::vector<ParameterGroup> checked(groups.size());
    std::ranges::transform(groups, checked.begin(),
                           [&](const RuleGroup& group) { return declarations_.checked_group(group); });
    run([&](StoreClient& client) { client.set_groups(std::move(checked)); });
  }

  void edit(std::string_view name, const std::optional<Rows>& rows, Values values, int state) {
    check(values);
    const ParameterSpec& spec = declarations_.checked(name, rows, values.size);
    declarations_.check_state(spec, state);
    require(!rows || spec.by_rows(), "\"{}\" is dense, so it is edited whole; leave the rows out", name);
    run([&](StoreClient& client) {
      client.edit(declarations_.id_of(spec), rows, gpus_.on_host(values, room_), state);
    });
  }

  void declare(std::string_view name, const Shape& shape, Storage storage, const Initial& initial,
               std::optional<AnyId> any_id = {}) {
    const ParameterSpec spec{.name = std::string(name),
                             .shape = shape,
                             .storage = storage,
                             .bound = initial.bound,
                             .any_id = any_id,
                             .has_fixed_shape = initial.has_fixed_shape,
                             .padding_row = initial.padding_row};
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

  std::future<void> pull(const std::vector<Wanted>& wanted) {
    std::vector<const ParameterSpec*> specs;
    for (const Wanted& one : wanted) {
      check(one.out);
      specs.push_back(&declarations_.checked(one.name, one.rows, one.out.size));
      declarations_.check_state(*specs.back(), one.state);
    }
    return enqueue([=, this](StoreClient& client) {
      std::vector<StoreClient::Wanted> on_host;
      for (std::size_t at = 0; at < wanted.size(); ++at) {
        const Buffer out = wanted[at].out;
        StoreClient::Wanted one{declarations_.id_of(*specs[at]), wanted[at].rows, out.data,
                                wanted[at].known_only, wanted[at].state};
        if (!out.gpu) {
          on_host.push_back(one);
          continue;
        }
        gpus_.write(out, room_, [&](float* values) {
          one.out = values;
          client.pull({&one, 1});
        });
      }
      client.pull(on_host);
    });
  }

  std::pair<Index, std::vector<Index>> list(std::string_view name, bool with_ids) {
    const ParameterSpec& spec = declarations_.checked(name, Rows{}, 0);
    require(spec.any_id.has_value(), "\"{}\" is not a table for any id; its rows are 0 to {}", name,
            spec.rows() - 1);
    std::pair<Index, std::vector<Index>> found;
    run([&](StoreClient& client) { found = client.list(declarations_.id_of(spec), with_ids); });
    return found;
  }

  void assign(std::string_view name, const std::optional<Rows>& rows, Values values, const Place& place) {
    check(values);
    const ParameterSpec& spec = declarations_.checked(name, rows, values.size);
    require(!rows || spec.any_id,
            "\"{}\" is not a table for any id, so it is assigned whole; leave the rows out", name);
    const Rows ids = rows.value_or(Rows{});
    require(ascend(ids), "the ids for \"{}\" must be in ascending order, without duplicates", name);
    run_at(place.words, [&](StoreClient& client) {
      client.assign(declarations_.id_of(spec), ids, gpus_.on_host(values, room_));
    });
  }

  std::future<void> push(std::string_view name, const std::vector<Gradient>& gradients) {
    const ParameterSpec& spec = declarations_.checked(name, Rows{}, 0);
    for (const auto& [values, rows] : gradients) {
      check(values);
      declarations_.checked(name, rows, values.size);
      require(
          !rows || rows->empty() || spec.by_rows() ||
              declarations_.rule_of(spec).kind != OptimizerKind::kAssign,
          "\"{}\" is dense, so kAssign would zero its other rows; push it whole, or declare it as a table",
          name);
    }
    return enqueue([=, this, &spec](StoreClient& client) {
      for (const auto& [values, rows] : gradients)
        client.add(declarations_.id_of(spec), rows, gpus_.on_host(values, room_));
    });
  }

  bool send_ahead(std::string_view name, Values whole) {
    check(whole);
    const ParameterSpec& spec = declarations_.checked(name, std::nullopt, whole.size);
    require(!spec.by_rows(), "\"{}\" is a table, and only dense gradients can be sent ahead", name);
    bool sent = false;
    run([&](StoreClient& client) {
      sent = client.send_ahead(declarations_.id_of(spec), gpus_.on_host(whole, room_));
    });
    return sent;
  }

  std::future<void> step(Index count) {
    require(count >= 0 && count <= Index{1} << 48, "a step's count is {}, but must be from 0 to 2^48", count);
    return enqueue([count](StoreClient& client) { client.step({count}); });
  }

  // The declarations close here, so only a call that has passed all its checks closes them.
  template <class Work>
  std::future<void> enqueue(Work work) {
    require(!closed_, "the Store is closed");
    declarations_.close();
    return queue_.add(std::packaged_task<void()>([this, work] {
      was_used_ = true;
      translating_errors([&] { work(client()); });
    }));
  }

  // It does not throw. Only a rank that has its own server waits, until the loop is saved and its folder is
  // free.
  void abandon_loop(bool tell_now) {
    if (closed_) return;
    const bool is_alone = !connection_->waits_for_others();
    const std::future<void> left = queue_.add(std::packaged_task<void()>([=, this] {
      keeping_loss([&] {
        if (client_ && !lost_) client_->abandon_loop(tell_now);
        if (client_ && !lost_ && is_alone) client_->close_abandoned_loop();
      });
    }));
    if (is_alone) left.wait();
  }

 private:
  StoreClient& client() {
    has_declared_ = true;
    return client_ ? *client_
                   : client_.emplace(*connection_, declarations_.message(), declarations_.take_values());
  }

  void read_from_gpu(Values values, std::vector<float>& copy) {
    try {
      queue_.add(std::packaged_task<void()>([&] { gpus_.on_host(values, copy); })).get();
    } catch (const Error& error) {
      throw StoreError(error.what());
    }
  }

  void finish() {
    try {
      leave_run();
    } catch (...) {
      connection_->close();
      throw;
    }
    connection_->close();
  }

  void leave_run() {
    if (loss_thrown_) return;
    try {
      translating_errors([&] {
        // Even a rank without any data has to tell the others what it declares.
        if (!client_ && (declarations_.empty() || has_declared_)) return;
        client().abandon_loop(false);
        client().await_own_steps();
      });
    } catch (const StoreError&) {
      say_finished(*connection_);
      throw;
    }
    if (client_ && client_->has_unsent_pushes())
      fmt::print(stderr,
                 "warning: the pushes made after the last step() are dropped, since the Store is closing; "
                 "call step() to apply them\n");
    translating_errors([&] { say_finished(*connection_); });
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
      const auto* const no_memory = dynamic_cast<const std::bad_alloc*>(&error);
      throw PeerLost(lost_.emplace(no_memory != nullptr ? explain(*no_memory, true) : error.what()));
    }
  }

  // For the next call to throw.
  template <class Work>
  void keeping_loss(const Work& work) {
    try {
      work();
    } catch (const std::exception& error) {
      lost_ = error.what();
      connection_->set_saves_on_signal(false);
    }
  }

  // Keeps the links' queues short, and tells the scheduler that this rank is not stuck.
  void attend() {
    if (closed_ || lost_) return;
    keeping_loss([&] {
      // Outside a loop, its pulls reach only the servers.
      if (std::exchange(was_used_, false) && client_ && !client_->in_loop())
        connection_->network().send(kScheduler, Call{Call::kStillBusy});
      if (client_) client_->take_messages();
      while (!client_ && next_message(*connection_, {})) {
      }
    });
  }

  int exceptions_at_start_ = std::uncaught_exceptions();
  std::function<void()> on_wait_;
  std::atomic<bool> closed_ = false;
  Declarations declarations_;
  GpuCopies gpus_;
  // For the queue's thread only.
  std::unique_ptr<StoreConnection> connection_;
  std::optional<StoreClient> client_;
  std::optional<std::string> lost_;
  bool has_declared_ = false;  // If there is no client, that was refused.
  bool loss_thrown_ = false;
  bool was_used_ = false;  // Since the last `attend`.
  std::vector<float> room_;
  CallQueue queue_;
};

}  // namespace congru
