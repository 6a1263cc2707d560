#pragma once

#include <atomic>
#include <set>

#include "base/error.h"
#include "base/process.h"
#include "library/call_queue.h"
#include "library/congru/store.h"
#include "library/gpu_copies.h"
#include "library/store_arguments.h"

namespace congru {

// Checks a Store's calls on the caller's thread, and runs them in order.
class Store::State {
 public:
  explicit State(const StoreOptions& options)
      : on_wait_(options.on_wait),
        declarations_(options),
        connection_(open_connection()),
        queue_({[this] { attend(); }, [this] { return !lost_ && client_ && client_->has_pulls(); },
                [this] { keeping_loss([&] { client_->take_next_message(); }); },
                [this] { connection_->wake(); }}) {}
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
  // For work that does not wait if the client `is_prompt`, which spares it the way through the queue.
  template <class Work, class IsPrompt = bool (StoreClient::*)() const>
  void run_promptly(const Work& work, const IsPrompt& is_prompt = &StoreClient::is_ready) {
    if (!try_here(work, is_prompt)) run(work);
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

  void set_storage(std::string_view name, RowStorage storage) { declarations_.set_storage(name, storage); }
  void set_form(std::string_view name, TensorForm form) { declarations_.set_form(name, std::move(form)); }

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
    run_promptly([&](StoreClient& client) { client.set_groups(std::move(checked)); });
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

  // If the caller `waits`, its own thread takes the answers.
  std::future<void> pull(const std::vector<Wanted>& wanted, bool waits) {
    std::vector<const ParameterSpec*> specs;
    specs.reserve(wanted.size());
    bool is_plain = true;
    for (const Wanted& one : wanted) {
      check(one.out);
      specs.push_back(&declarations_.checked(one.name, one.rows, one.out.size));
      declarations_.check_state(*specs.back(), one.state);
      is_plain &= !one.out.gpu && one.state == kWeightSlot;
    }
    const auto promise = std::make_shared<std::promise<void>>();
    const auto here = [&](StoreClient& client) {
      pulls_.insert(promise);
      begin_pull(client, wanted, specs, promise);
      if (waits) client.await_pulls(kOwnWait);
    };
    if (is_plain && try_here(here, &StoreClient::is_ready)) return promise->get_future();
    std::future<void> result = promise->get_future();
    end_declarations();
    queue_.add(std::packaged_task<void()>([=, this] {
      was_used_ = true;
      pulls_.insert(promise);
      try {
        translating_errors([&] { begin_pull(client(), wanted, specs, promise); });
      } catch (...) {
        if (pulls_.erase(promise) > 0) promise->set_exception(std::current_exception());
      }
    }));
    return result;
  }

  void prefetch(const std::vector<Hint>& hints) {
    std::vector<const ParameterSpec*> specs;
    for (const Hint& hint : hints) {
      specs.push_back(&declarations_.checked(hint.name, hint.rows, std::nullopt));
      require(specs.back()->by_rows(), "\"{}\" is dense, and only the rows of tables can be prefetched",
              hint.name);
    }
    // Its own server has the rows at hand.
    if (!connection_->waits_for_others()) return;
    run_promptly([&](StoreClient& client) {
      std::vector<congru::Wanted> wanted;
      for (std::size_t at = 0; at < hints.size(); ++at)
        wanted.push_back({declarations_.id_of(*specs[at]), hints[at].rows, {}, hints[at].known_only});
      client.prefetch(wanted);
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
    for (const Gradient& gradient : gradients) checked_gradient(name, gradient);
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

  void step(const std::vector<NamedGradient>& gradients, StoreClient::Share share) {
    std::vector<const ParameterSpec*> specs;
    for (const auto& [name, gradient] : gradients) specs.push_back(&checked_gradient(name, gradient));
    const auto work = [&](StoreClient& client) {
      for (std::size_t at = 0; at < gradients.size(); ++at) {
        const auto& [values, rows] = gradients[at].gradient;
        client.add(declarations_.id_of(*specs[at]), rows, gpus_.on_host(values, room_), !values.gpu);
      }
      client.step(share);
    };
    const auto is_on_gpu = [](const NamedGradient& one) { return one.gradient.values.gpu.has_value(); };
    std::ranges::any_of(gradients, is_on_gpu) ? run(work) : run_promptly(work, &StoreClient::can_step);
  }

  // Only for a call that has passed all its checks.
  void end_declarations() {
    require(!closed_, "the Store is closed");
    declarations_.close();
  }
  template <class Work>
  std::future<void> enqueue(Work work) {
    end_declarations();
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
  using Promise = std::shared_ptr<std::promise<void>>;

  // How long a caller's own thread takes messages. After that it leaves them to the queue's, and calls
  // `on_wait`.
  static constexpr std::chrono::milliseconds kOwnWait = kWaitPeriod;

  template <class Work, class IsPrompt>
  bool try_here(const Work& work, const IsPrompt& is_prompt) {
    bool is_done = false;
    return !closed_ && queue_.try_here([&] {
      if (!client_) return;
      was_used_ = true;
      translating_errors([&] {
        is_done = std::invoke(is_prompt, *client_);
        if (is_done) work(*client_);
      });
    }) && is_done;
  }

  void begin_pull(StoreClient& client, const std::vector<Wanted>& wanted,
                  const std::vector<const ParameterSpec*>& specs, const Promise& promise) {
    std::vector<congru::Wanted> on_host;
    on_host.reserve(wanted.size());
    for (std::size_t at = 0; at < wanted.size(); ++at) {
      const Buffer out = wanted[at].out;
      congru::Wanted one{declarations_.id_of(*specs[at]),
                         wanted[at].rows,
                         {out.data, out.size},
                         wanted[at].known_only,
                         wanted[at].state};
      if (!out.gpu) {
        on_host.push_back(one);
        continue;
      }
      gpus_.write(out, room_, [&](float* values) {
        one.out = {values, out.size};
        client.pull({one});
      });
    }
    client.begin_pull(std::move(on_host), [this, promise] {
      promise->set_value();
      pulls_.erase(promise);
    });
  }

  static std::string reason_of(const std::exception& error) {
    const auto* const no_memory = dynamic_cast<const std::bad_alloc*>(&error);
    return no_memory != nullptr ? explain(*no_memory, true) : error.what();
  }

  const ParameterSpec& checked_gradient(std::string_view name, const Gradient& gradient) {
    const auto& [values, rows] = gradient;
    check(values);
    const ParameterSpec& spec = declarations_.checked(name, rows, values.size);
    require(!rows || rows->empty() || spec.by_rows() ||
                declarations_.rule_of(spec).kind != OptimizerKind::kAssign,
            "\"{}\" is dense, so kAssign would zero its other rows; push it whole, or declare it as a table",
            name);
    return spec;
  }

  void note_loss(std::string reason) {
    lost_ = std::move(reason);
    connection_->set_saves_on_signal(false);
    loss_thrown_ |= !pulls_.empty();
    for (const Promise& pull : std::exchange(pulls_, {}))
      pull->set_exception(std::make_exception_ptr(PeerLost(*lost_)));
  }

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
      note_loss(reason_of(error));
      throw PeerLost(lost_.value());
    }
  }

  // For the next call to throw.
  template <class Work>
  void keeping_loss(const Work& work) {
    try {
      work();
    } catch (const std::exception& error) {
      note_loss(reason_of(error));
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
  // For whichever thread has the queue's turn.
  std::unique_ptr<StoreConnection> connection_;
  std::optional<StoreClient> client_;
  std::set<Promise> pulls_;  // Under way.
  std::optional<std::string> lost_;
  bool has_declared_ = false;  // If there is no client, that was refused.
  bool loss_thrown_ = false;
  bool was_used_ = false;  // Since the last `attend`.
  std::vector<float> room_;
  CallQueue queue_;
};

}  // namespace congru
